package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/daemon"
	"github.com/kernelboxd/kernelboxd/internal/logging"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 5 * time.Minute
	// lastRepliesTimeout is for the replies of calls that the drain did not see out.
	lastRepliesTimeout = 5 * time.Second
)

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon",
		Long: `Run the daemon. It builds any image that is missing, and adopts the sessions
that an earlier daemon left.

SIGTERM and Ctrl-C let running calls finish and leave the sessions alive. SIGHUP
reads the tenants and profiles again.`,
		Example: `  kernelboxd serve
  kernelboxd serve --redis-url redis://localhost:6379 --allow-host pypi
  kernelboxd serve --config kernelboxd.yaml`,
		Args: operands(),
		RunE: func(cmd *cobra.Command, _ []string) error { return serve(cmd) },
	}
	cmd.Flags().SortFlags = false
	config.Register(cmd.Flags())
	return cmd
}

func serve(cmd *cobra.Command) (err error) {
	ctx := cmd.Context()
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)

	cfg, err := config.Load(cmd.Flags())
	if err != nil {
		return err
	}
	logs := newLog(cfg, cmd)
	defer logs.Close()
	logger := logs.Logger
	listener, certificate, err := listen(ctx, cfg, logger)
	if err != nil {
		return err
	}
	defer listener.Close()
	sessions, err := openStore(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sessions.Close()) }()
	d, err := daemon.New(ctx, daemon.Options{
		Config: cfg, Store: sessions, Address: listener.Addr(), Certificate: certificate,
		Version: buildVersion(), Log: logger, AccessLog: logs.Access, DroppedLogLines: logs.Dropped, Progress: cmd.ErrOrStderr(),
	})
	if err != nil {
		return err
	}

	server := &http.Server{Handler: d, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ErrorLog: log.New(serverLog{logger}, "", 0)}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	fmt.Fprintf(cmd.OutOrStdout(), "kernelboxd is listening on %s://%s\n", daemon.Scheme(cfg), listener.Addr())
	for {
		select {
		case <-hangUps:
			reload(cmd, d, logger)
		case err := <-failed:
			return errors.Join(err, d.Close())
		case <-ctx.Done():
			logger.Info("draining; sessions stay alive for the next daemon", "timeout", cfg.DrainTimeout)
			return shutDown(context.WithoutCancel(ctx), server, d, cfg.DrainTimeout)
		}
	}
}

func newLog(cfg *config.Config, cmd *cobra.Command) *logging.Log {
	var level slog.Level
	_ = level.UnmarshalText([]byte(cfg.LogLevel)) // checked when it was loaded
	return logging.New(cmd.ErrOrStderr(), cfg.LogFormat, level)
}

func reload(cmd *cobra.Command, d *daemon.Daemon, log *slog.Logger) {
	cfg, err := config.Load(cmd.Flags())
	if err == nil {
		err = d.Reload(cfg)
	}
	if err != nil {
		log.Error("the configuration was not reloaded; the old one stays in force", "err", err)
		return
	}
	log.Info("reloaded the tenants and profiles")
}

// shutDown keeps listening while cells finish, so that they can still be
// interrupted, and so that new calls get a 503 which says to try again.
func shutDown(ctx context.Context, server *http.Server, d *daemon.Daemon, patience time.Duration) error {
	drainCtx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	d.Drain(drainCtx)
	_ = server.Shutdown(drainCtx) // transfers and commands get what time is left
	err := d.Close()
	lastCtx, cancel := context.WithTimeout(ctx, lastRepliesTimeout)
	defer cancel()
	if server.Shutdown(lastCtx) != nil {
		_ = server.Close()
	}
	return err
}
