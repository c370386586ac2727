// Package daemon builds the running daemon from its configuration.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/api/e2b"
	"github.com/kernelboxd/kernelboxd/internal/api/jupyter"
	"github.com/kernelboxd/kernelboxd/internal/api/mcp"
	"github.com/kernelboxd/kernelboxd/internal/api/rest"
	"github.com/kernelboxd/kernelboxd/internal/api/web"
	"github.com/kernelboxd/kernelboxd/internal/certs"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/metrics"
	"github.com/kernelboxd/kernelboxd/internal/session"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Options are what a [Daemon] is made from.
type Options struct {
	Config          *config.Config
	Store           store.Store   // the caller closes it, after the daemon
	Address         net.Addr      // where it is served
	Certificate     *certs.Keeper // nil if that is plain HTTP
	Version         string
	Log             *slog.Logger
	AccessLog       *slog.Logger
	DroppedLogLines func() int64
	Progress        io.Writer // of image builds
}

// Daemon is the handler of all the daemon's routes, and what is behind them.
type Daemon struct {
	server   *api.Server
	sessions *session.Manager
	runtime  sandboxRuntime
}

// New builds any missing image first, so that no caller waits for one. It needs
// neither the engine nor Redis to be up.
func New(ctx context.Context, options Options) (_ *Daemon, err error) {
	cfg, log := options.Config, options.Log
	keys, err := callersByKey(cfg)
	if err != nil {
		return nil, err
	}
	proxy, err := newProxy(cfg)
	if err != nil {
		return nil, err
	}
	trust, err := peerTrust(&options)
	if err != nil {
		return nil, err
	}
	checkpoints, err := cfg.OpenCheckpoints()
	if err != nil {
		return nil, err
	}
	if err := checkStore(ctx, options.Store); err != nil {
		return nil, err
	}
	d := &Daemon{}
	if d.runtime, err = newRuntime(&options); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = d.runtime.Close()
		}
	}()
	profiles, err := d.profiles(cfg)
	if err != nil {
		return nil, err
	}
	if err := d.runtime.prepare(ctx, profiles); err != nil {
		return nil, err
	}

	figures := newMetrics(&options)
	d.sessions = session.NewManager(session.Config{
		Runtime:  d.runtime,
		Store:    options.Store,
		Replica:  replicaAt(cfg, options.Address),
		Proxy:    proxy,
		Profiles: profiles,
		Observer: figures,
		Log:      log,

		Checkpoints:        checkpoints,
		CheckpointDelay:    cfg.CheckpointDelay,
		MaxCheckpoints:     cfg.MaxCheckpoints,
		MaxCheckpointBytes: cfg.MaxCheckpointBytes,

		OutputLimits: format.Limits{Stream: int(cfg.MaxStreamBytes), Displays: int(cfg.MaxDisplayBytes)},
		MaxSessions:  d.maxSessions(ctx, cfg),
		MaxBoots:     d.runtime.maxBoots(),
		DialPatience: d.runtime.dialPatience(),
		MaxQueue:     cfg.MaxQueue,
		QueueTimeout: cfg.QueueTimeout,
		MaxTimeout:   cfg.MaxTimeout,
		IdleTTL:      cfg.IdleTTL,
		Retention:    cfg.Retention,
		LeaseTTL:     cfg.LeaseTTL,
		ReapInterval: cfg.ReapInterval,
	})
	figures.WatchSessions(d.sessions)
	d.server = newServer(&options, d.sessions, trust, figures)
	d.server.Keys.Set(keys)
	if cfg.APIKey == "" {
		log.Info("clients on this machine read the operator's key from a file", "path", cfg.KeyPath())
	}
	return d, nil
}

// checkStore refuses a wrong password or a later format at once. An outage may pass, so it does not count.
func checkStore(ctx context.Context, sessions store.Store) error {
	_, err := sessions.ID(ctx)
	if _, down := errors.AsType[*store.UnavailableError](err); err != nil && !down {
		return fmt.Errorf("open the session store: %w", err)
	}
	return nil
}

func newServer(options *Options, sessions *session.Manager, trust certs.Trust, figures *metrics.Metrics) *api.Server {
	cfg := options.Config
	server := api.NewServer(api.Config{
		Sessions: sessions,
		Keys:     &api.Keyring{},
		Limits: api.Limits{
			Timeout:            cfg.Timeout,
			MaxTimeout:         cfg.MaxTimeout,
			OutputChars:        cfg.MaxOutputChars,
			CodeBytes:          cfg.MaxCodeBytes,
			UploadBytes:        cfg.MaxUploadBytes,
			CommandOutputBytes: cfg.MaxCommandOutputBytes,
			Requests:           cfg.MaxRequests,
		},
		LeaseTTL:  cfg.LeaseTTL,
		Origins:   cfg.AllowOrigins,
		Trust:     trust,
		Metrics:   figures,
		Version:   options.Version,
		Log:       options.Log,
		AccessLog: options.AccessLog,
	})
	rest.Register(server)
	jupyter.Register(server)
	mcp.Register(server)
	e2b.Register(server)
	web.Register(server)
	return server
}

func (d *Daemon) ServeHTTP(w http.ResponseWriter, r *http.Request) { d.server.ServeHTTP(w, r) }

// Reload takes the keys, tenants and profiles of cfg, or nothing if it fails.
func (d *Daemon) Reload(cfg *config.Config) error {
	keys, err := callersByKey(cfg)
	if err != nil {
		return err
	}
	profiles, err := d.profiles(cfg)
	if err != nil {
		return err
	}
	d.sessions.SetProfiles(profiles)
	d.server.Keys.Set(keys)
	return nil
}

// Drain refuses new cells and waits, until ctx ends, for those it has accepted.
// Then it ends the streams that would otherwise stay open.
func (d *Daemon) Drain(ctx context.Context) {
	d.sessions.Drain(ctx)
	d.server.Close()
}

// Close lets go of the sessions, which stay alive for the next daemon.
func (d *Daemon) Close() error {
	d.server.Close()
	if err := errors.Join(d.sessions.Close(), d.runtime.Close()); err != nil {
		return fmt.Errorf("shut down: %w", err)
	}
	return nil
}
