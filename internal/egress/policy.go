package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

var presets = map[string][]string{
	"pypi": {"pypi.org", "files.pythonhosted.org"},
}

// Policy says where a sandbox may connect. The zero Policy refuses everything.
type Policy struct {
	rules []rule
	only  *Policy // if set, it must allow a target too
}

type rule struct {
	host     string // for a wildcard, the suffix: ".example.com", or "" for any host
	wildcard bool
	port     uint16 // 0 stands for 80 and 443
	private  bool
}

// A grant is all that the rules which match a target allow.
type grant struct {
	allowed bool
	private bool // it may have an address that is not public
	named   bool // the operator chose this very name, not the sandbox
}

// ParsePolicy reads the operator's lists. An entry is a host, an IP address,
// "*.domain" or "*", with an optional port, or the preset "pypi". Entries in
// private are allowed even where their address is not public.
func ParsePolicy(allow, private []string) (Policy, error) {
	var p Policy
	for _, entry := range allow {
		if err := p.add(entry, false); err != nil {
			return Policy{}, fmt.Errorf("allowed host %q: %w", entry, err)
		}
	}
	for _, entry := range private {
		if err := p.add(entry, true); err != nil {
			return Policy{}, fmt.Errorf("allowed private host %q: %w", entry, err)
		}
	}
	return p, nil
}

// Empty reports whether the policy refuses everything.
func (p Policy) Empty() bool { return len(p.rules) == 0 }

func (p *Policy) add(entry string, private bool) error {
	entry = strings.TrimSpace(entry)
	if hosts, ok := presets[strings.ToLower(entry)]; ok {
		for _, host := range hosts {
			p.rules = append(p.rules, rule{host: host, private: private})
		}
		return nil
	}
	r, err := parseRule(entry)
	if err != nil {
		return err
	}
	if private && r.host == "" {
		return errors.New("that would open the whole private network: name a host or a domain")
	}
	if addr, err := netip.ParseAddr(r.host); err == nil && !private && !isPublic(addr) {
		return errors.New("the address is not public: list it as a private host")
	}
	r.private = private
	p.rules = append(p.rules, r)
	return nil
}

func parseRule(entry string) (r rule, err error) {
	if strings.Contains(entry, "/") {
		return rule{}, errors.New("give a host alone, with no scheme, path or prefix length")
	}
	host, port, splitErr := net.SplitHostPort(entry)
	switch {
	case splitErr == nil:
		if r.port, err = parsePort(port); err != nil {
			return rule{}, err
		}
	case strings.HasPrefix(entry, "[") && strings.HasSuffix(entry, "]"):
		host = entry[1 : len(entry)-1]
	default:
		host = entry
	}
	if host == "*" {
		r.wildcard = true
		return r, nil
	}
	host, r.wildcard = strings.CutPrefix(host, "*.")
	if strings.Contains(host, "*") {
		return rule{}, errors.New("a wildcard is * alone, or *. before a domain")
	}
	if r.host, err = canonicalHost(host); err != nil {
		return rule{}, err
	}
	if r.wildcard {
		if isAddress(r.host) {
			return rule{}, errors.New("a wildcard needs a domain, not an address")
		}
		r.host = "." + r.host
	}
	return r, nil
}

func (r rule) matches(t target) bool {
	if r.port != t.port && (r.port != 0 || !t.standardPort()) {
		return false
	}
	if r.wildcard {
		return strings.HasSuffix(t.host, r.host)
	}
	return t.host == r.host
}

func (p Policy) grant(t target) grant {
	var g grant
	for _, r := range p.rules {
		if r.matches(t) {
			g = grant{allowed: true, private: g.private || r.private, named: g.named || !r.wildcard}
		}
	}
	return g
}
