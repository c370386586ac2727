package e2b

import (
	"net/http"
	"net/netip"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/egress"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	allTraffic   = "0.0.0.0/0"
	anyHost      = "*"
	maxHosts     = 128
	maxHostBytes = 300
)

type network struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`

	Rules       map[string]any `json:"rules,omitempty"`
	EgressProxy map[string]any `json:"egressProxy,omitempty"`
	DNSServers  []string       `json:"dnsServers,omitempty"`

	Public          bool   `json:"allowPublicTraffic"`
	ExposeLocalhost bool   `json:"exposeLocalhostPorts"`
	MaskHost        string `json:"maskRequestHost,omitempty"`
	HTTPSPorts      []int  `json:"httpsPorts,omitempty"`
}

func (n *network) unsupported() error {
	switch {
	case n.Public, n.ExposeLocalhost, n.MaskHost != "", len(n.HTTPSPorts) > 0:
		return refuse(noPorts + " Leave out allow_public_traffic, expose_localhost_ports, mask_request_host and https_ports.")
	case len(n.Rules) > 0:
		return refuse("kernelboxd does not change a sandbox's requests. Leave out rules.")
	case n.EgressProxy != nil:
		return refuse("Only the operator chooses the proxy that a sandbox's traffic goes through. Leave out egress_proxy.")
	case len(n.DNSServers) > 0:
		return refuse("A sandbox reaches no DNS server: the daemon resolves names for it. Leave out dns_servers.")
	case len(n.AllowOut) > maxHosts:
		return api.Invalid("allow_out has %d entries; the limit is %d.", len(n.AllowOut), maxHosts)
	}
	for _, entry := range n.DenyOut {
		if hostOf(entry) != anyHost {
			return refuse("deny_out takes only %s, not %.64q. Deny all, and list in allow_out the hosts to keep.", allTraffic, entry)
		}
	}
	return nil
}

// within says which of a profile's hosts a sandbox keeps, if not all of them.
// It refuses to go beyond them.
func (n *network) within(profile egress.Policy, internet *bool) (narrowed bool, hosts []string, err error) {
	if err := n.unsupported(); err != nil {
		return false, nil, err
	}
	narrowed = isFalse(internet) || len(n.DenyOut) > 0
	if isTrue(internet) && !narrowed && !profile.Covers(anyHost) {
		return false, nil, refuse("This template's profile does not allow the whole internet. " +
			"Leave out allow_internet_access to get the hosts that it does allow, or have the operator set --allow-host '*'.")
	}
	for _, entry := range n.AllowOut {
		host := hostOf(entry)
		if len(host) > maxHostBytes || !profile.Covers(host) {
			return false, nil, refuse("allow_out has %.64q, which this template's profile does not allow. "+
				"An entry is a host, an address or *.domain; the operator allows it with --allow-host.", entry)
		}
		if narrowed {
			hosts = append(hosts, host)
		}
	}
	return narrowed, hosts, nil
}

// hostOf rewrites the two kinds of address block that a policy can express: every address, and one.
func hostOf(entry string) string {
	switch block, err := netip.ParsePrefix(entry); {
	case err == nil && block.Bits() == 0:
		return anyHost
	case err == nil && block.IsSingleIP():
		return block.Addr().String()
	}
	return entry
}

func updateNetwork(w http.ResponseWriter, r *http.Request, h *session.Handle) error {
	var request struct {
		network
		AllowInternet *bool `json:"allow_internet_access"`
	}
	if err := readOptions(w, r, maxBodyBytes, &request); err != nil {
		return err
	}
	info, err := h.Term()
	if err != nil {
		return err
	}
	narrowed, hosts, err := request.within(info.Egress, request.AllowInternet)
	if err != nil {
		return err
	}
	return writeDone(w, h.Narrow(r.Context(), narrowed, hosts))
}
