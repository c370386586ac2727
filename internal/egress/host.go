package egress

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

const (
	httpPort     = 80
	httpsPort    = 443
	maxHostBytes = 253
)

var (
	errHost = errors.New("not a host name or an IP address in its usual form")
	errPort = errors.New("the port is not a number from 1 to 65535")

	hostName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	// Some resolvers read such a name as an address: 2130706433, 0x7f.1, 127.1.
	endsInNumber = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

// A target is where a client asks to go.
type target struct {
	host string // canonical, so also safe in a header, a log or a model's prompt
	port uint16
}

func parseTarget(host, port string) (t target, err error) {
	if t.host, err = canonicalHost(host); err != nil {
		return target{}, err
	}
	t.port, err = parsePort(port)
	return t, err
}

func (t target) standardPort() bool { return t.port == httpPort || t.port == httpsPort }

func (t target) address() string { return net.JoinHostPort(t.host, strconv.Itoa(int(t.port))) }

// String is what an operator would list to allow the target.
func (t target) String() string {
	if t.standardPort() {
		return t.host
	}
	return t.address()
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errPort
	}
	return uint16(port), nil
}

// canonicalHost gives each host one spelling, which is the one that is matched,
// resolved and sent on.
func canonicalHost(host string) (string, error) {
	if len(host) > 4*maxHostBytes { // IDNA takes quadratic time
		return "", errHost
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r > '~' }) {
		var err error
		if host, err = idna.Lookup.ToASCII(host); err != nil {
			return "", errHost
		}
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		return addr.Unmap().String(), nil
	}
	if len(host) > maxHostBytes || !hostName.MatchString(host) || endsInNumber.MatchString(host) {
		return "", errHost
	}
	return host, nil
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// quote makes a sandbox's text short and harmless.
func quote(text string) string {
	return strconv.QuoteToASCII(text[:min(len(text), 64)])
}

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")

	notPublic = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),        // this network
		netip.MustParsePrefix("10.0.0.0/8"),       // private
		netip.MustParsePrefix("100.64.0.0/10"),    // carrier-grade NAT
		netip.MustParsePrefix("127.0.0.0/8"),      // loopback
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's host services
		netip.MustParsePrefix("169.254.0.0/16"),   // link-local, and cloud metadata
		netip.MustParsePrefix("172.16.0.0/12"),    // private
		netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
		netip.MustParsePrefix("192.0.2.0/24"),     // documentation
		netip.MustParsePrefix("192.88.99.0/24"),   // 6to4 relays
		netip.MustParsePrefix("192.168.0.0/16"),   // private
		netip.MustParsePrefix("198.18.0.0/15"),    // benchmarking
		netip.MustParsePrefix("198.51.100.0/24"),  // documentation
		netip.MustParsePrefix("203.0.113.0/24"),   // documentation
		netip.MustParsePrefix("224.0.0.0/3"),      // multicast, reserved, broadcast
		netip.MustParsePrefix("2001::/23"),        // protocol assignments, and Teredo
		netip.MustParsePrefix("2001:db8::/32"),    // documentation
		netip.MustParsePrefix("3fff::/20"),        // documentation
	}
)

// isPublic reports whether an address is on the internet at large. An IPv6
// address that stands for an IPv4 one is judged as that.
func isPublic(addr netip.Addr) bool {
	addr = addr.Unmap()
	raw := addr.As16()
	switch {
	case nat64.Contains(addr):
		addr = netip.AddrFrom4([4]byte(raw[12:]))
	case sixToFour.Contains(addr):
		addr = netip.AddrFrom4([4]byte(raw[2:6]))
	case !addr.Is4() && !globalIPv6.Contains(addr):
		return false
	}
	return !slices.ContainsFunc(notPublic, func(block netip.Prefix) bool { return block.Contains(addr) })
}
