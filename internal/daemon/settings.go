package daemon

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/egress"
	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

func callersByKey(cfg *config.Config) (map[string]api.Caller, error) {
	callers := map[string]api.Caller{}
	for _, tenant := range cfg.Tenants {
		profiles := tenant.Profiles
		if len(profiles) == 0 {
			profiles = []string{config.DefaultProfile}
		}
		for _, key := range tenant.Keys {
			callers[key] = api.Caller{
				Tenant: session.Tenant{Name: tenant.Name, Quota: tenant.MaxSessions, Profiles: profiles},
				Rate:   api.Rate{PerSecond: tenant.RateLimit, Burst: tenant.RateBurst},
			}
		}
	}
	key, err := cfg.OperatorKey()
	if err != nil {
		return nil, err
	}
	if tenant, taken := callers[key]; taken {
		return nil, fmt.Errorf("the tenant %q has the operator's key; give it one of its own", tenant.Name)
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(cfg.Profiles)), func(name string) bool { return name == config.DefaultProfile })
	callers[key] = api.Caller{Operator: true, Tenant: session.Tenant{Name: config.OperatorTenant, Profiles: append([]string{config.DefaultProfile}, others...)}}
	return callers, nil
}

func newProxy(cfg *config.Config) (*egress.Proxy, error) {
	var options egress.Options
	if cfg.UpstreamProxy == "" {
		return egress.New(options), nil
	}
	bundle, err := cfg.ReadCABundle()
	if err != nil {
		return nil, err
	}
	if bundle != nil {
		if options.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, fmt.Errorf("read the system's certificates: %w", err)
		}
		options.RootCAs.AppendCertsFromPEM(bundle)
	}
	if options.Upstream, err = url.Parse(cfg.UpstreamProxy); err != nil {
		return nil, errors.New("upstream-proxy is not a URL") // the cause would show its password
	}
	return egress.New(options), nil
}

// replicaAt names the daemon by its machine and address. One that is started
// again in the same place thus has its sessions back at once, with no wait for
// its old leases to run out.
func replicaAt(cfg *config.Config, address net.Addr) store.Replica {
	host, _ := os.Hostname() // without one, the address still tells replicas apart
	reachable := address.String()
	if tcp, ok := address.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		reachable = net.JoinHostPort(host, strconv.Itoa(tcp.Port))
	}
	advertised := strings.TrimSuffix(cmp.Or(cfg.AdvertiseURL, Scheme(cfg)+"://"+reachable), "/")
	digest := sha256.Sum256([]byte(host + " " + address.String() + " " + advertised))
	return store.Replica{ID: hex.EncodeToString(digest[:8]), URL: advertised}
}

func (d *Daemon) maxSessions(ctx context.Context, cfg *config.Config) int {
	if cfg.MaxSessions > 0 {
		return cfg.MaxSessions
	}
	return d.runtime.capacity(ctx)
}
