package egress

import (
	"net/netip"
	"slices"
	"strings"
)

// Narrowed allows what both p and the entries allow. An entry that is not valid allows nothing.
func (p Policy) Narrowed(entries []string) Policy {
	only := &Policy{}
	for _, entry := range entries {
		if r, err := parseRule(entry); err == nil {
			only.rules = append(only.rules, r)
		}
	}
	return Policy{rules: p.rules, only: only}
}

// givesUp reports whether narrowing has taken a target away.
func (p Policy) givesUp(t target) bool { return p.only != nil && !p.only.grant(t).allowed }

// Covers reports whether p allows all that a host, "*.domain" or "*" stands for.
func (p Policy) Covers(entry string) bool {
	wanted, err := parseRule(entry)
	addr, notAddress := netip.ParseAddr(wanted.host)
	return err == nil && slices.ContainsFunc(p.rules, func(r rule) bool {
		if notAddress == nil && !isPublic(addr) && !r.private {
			return false
		}
		if r.port != wanted.port && (r.port != 0 || !(target{port: wanted.port}).standardPort()) {
			return false
		}
		if r.wildcard {
			return strings.HasSuffix(wanted.host, r.host)
		}
		return !wanted.wildcard && wanted.host == r.host
	})
}
