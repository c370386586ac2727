package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	maxAddresses = 4 // tried in turn
	dialTimeout  = 7 * time.Second
	// Behind an upstream proxy, outside names often get no answer at all.
	optionalLookupTimeout = 2 * time.Second
)

var errNotPublic = errors.New("no public address")

// A route is an open connection towards a target.
type route struct {
	conn    net.Conn
	via     string // the address that was checked, or the name left to the upstream
	proxied bool   // conn ends at the upstream proxy, not at the target
}

// connect reaches an allowed target. The name is resolved once, and only an
// address from that answer is used, so a second answer cannot slip by the check.
func (p *Proxy) connect(ctx context.Context, t target, g grant, tunnel bool) (route, error) {
	ctx, cancel := context.WithTimeout(ctx, p.handshake)
	defer cancel()
	direct := p.options.Upstream == nil || g.private
	if !direct && g.named {
		return p.connectByName(ctx, t, tunnel)
	}
	addrs, err := p.resolve(ctx, t.host)
	if err != nil {
		return route{}, err
	}
	if !g.private {
		if addrs = slices.DeleteFunc(addrs, notPublicAddr); len(addrs) == 0 {
			return route{}, errNotPublic
		}
	}
	var errs []error
	for _, addr := range addrs[:min(len(addrs), maxAddresses)] {
		address := netip.AddrPortFrom(addr.Unmap(), t.port).String()
		conn, err := p.dialAddress(ctx, address, direct)
		if err == nil {
			return route{conn: conn, via: address}, nil
		}
		errs = append(errs, err)
	}
	return route{}, errors.Join(errs...)
}

// connectByName leaves a name that the operator chose to the upstream proxy,
// which may filter by name and may have the only working resolver.
func (p *Proxy) connectByName(ctx context.Context, t target, tunnel bool) (way route, err error) {
	lookup, cancel := context.WithTimeout(ctx, optionalLookupTimeout)
	defer cancel()
	if addrs, err := p.resolve(lookup, t.host); err == nil && slices.ContainsFunc(addrs, notPublicAddr) {
		return route{}, errNotPublic
	}
	way = route{via: t.address(), proxied: !tunnel}
	if tunnel {
		way.conn, err = p.tunnelUpstream(ctx, t.address())
	} else {
		way.conn, err = p.dialUpstream(ctx)
	}
	return way, err
}

func (p *Proxy) dialAddress(ctx context.Context, address string, direct bool) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if direct {
		return p.options.Dialer.DialContext(ctx, "tcp", address)
	}
	return p.tunnelUpstream(ctx, address)
}

// resolve returns at least one address, in a slice of the caller's own.
func (p *Proxy) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	addrs, err := p.options.Resolver.LookupNetIP(ctx, "ip", host)
	if err == nil && len(addrs) == 0 {
		err = &net.DNSError{Err: "no addresses", Name: host, IsNotFound: true}
	}
	return slices.Clone(addrs), err
}

func notPublicAddr(addr netip.Addr) bool { return !isPublic(addr) }
