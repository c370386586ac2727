package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/client"
	"github.com/kernelboxd/kernelboxd/internal/config"
)

// connection holds the flags that all commands which call the daemon share.
type connection struct {
	url      string
	key      string
	dataDir  string
	caBundle string
	retryFor durationFlag
}

// withClient makes cmd a command that calls the daemon.
func withClient(cmd *cobra.Command, body func(c *client.Client, cmd *cobra.Command, args []string) error) *cobra.Command {
	conn := connection{retryFor: durationFlag(30 * time.Second)}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&conn.url, "url", "", "the daemon's `URL` (default: $KERNELBOX_URL, else http://"+config.DefaultListen+")")
	flags.StringVar(&conn.key, "api-key", "", "the `key` to send (default: $KERNELBOX_API_KEY, else the one that a local daemon generated)")
	flags.StringVar(&conn.dataDir, "data-dir", "", "the `directory` of that generated key (default: as for serve)")
	flags.StringVar(&conn.caBundle, "ca-bundle", "", "a PEM `file` of further authorities to trust for https (default: $KERNELBOX_CA_BUNDLE)")
	flags.Var(&conn.retryFor, "retry-for", "how long to wait for a daemon that is busy or restarting")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key, keyHint, err := conn.findKey()
		if err != nil {
			return err
		}
		c, err := conn.newClient(cmd, key)
		if err != nil {
			return err
		}
		defer c.Close()
		return advise(body(c, cmd, args), keyHint)
	}
	return cmd
}

// findKey also says where the key came from. Having none is not an error yet,
// because the likelier trouble is that no daemon has ever run.
func (conn *connection) findKey() (key, hint string, err error) {
	if key := strings.TrimSpace(conn.key); key != "" {
		return key, "the key came from --api-key", nil
	}
	if key := strings.TrimSpace(os.Getenv("KERNELBOX_API_KEY")); key != "" {
		return key, "the key came from KERNELBOX_API_KEY", nil
	}
	const remedy = "set KERNELBOX_API_KEY, or give the daemon's --data-dir"
	switch key, err = config.LocalKey(conn.dataDir); {
	case errors.Is(err, fs.ErrNotExist):
		return "", "no key was found: " + remedy, nil
	case err != nil:
		return "", "", fmt.Errorf("%w; %s", err, remedy)
	}
	return key, "the key came from the local data directory: " + remedy, nil
}

func (conn *connection) newClient(cmd *cobra.Command, key string) (*client.Client, error) {
	authorities, err := (&config.Config{CABundle: cmp.Or(conn.caBundle, os.Getenv("KERNELBOX_CA_BUNDLE"))}).ReadCABundle()
	if err != nil {
		return nil, err
	}
	var lastCause string
	return client.New(client.Options{
		URL:         cmp.Or(conn.url, os.Getenv("KERNELBOX_URL"), "http://"+config.DefaultListen),
		Key:         key,
		Authorities: authorities,
		RetryFor:    time.Duration(conn.retryFor),
		OnRetry: func(cause error) {
			if cause.Error() != lastCause {
				lastCause = cause.Error()
				say(cmd.ErrOrStderr(), "waiting to try again: "+lastCause)
			}
		},
	})
}

// advise adds what only the command line knows about mending an error.
func advise(err error, keyHint string) error {
	if _, down := errors.AsType[*client.UnreachableError](err); down {
		return fmt.Errorf(`%w; start one with "kernelboxd serve", or set --url or KERNELBOX_URL`, err)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w; --ca-bundle or KERNELBOX_CA_BUNDLE names a private authority", err)
	}
	if client.HasCode(err, "unauthorized") {
		return fmt.Errorf("%w (%s)", err, keyHint)
	}
	return err
}

// durationFlag reads a duration as the daemon's settings do, so "30" is 30 seconds.
type durationFlag time.Duration

func (d *durationFlag) Set(text string) error {
	parsed, err := config.ParseDuration(text)
	*d = durationFlag(parsed)
	return err
}

func (d *durationFlag) String() string {
	if *d == 0 {
		return "0" // which pflag does not show as a default
	}
	return time.Duration(*d).String()
}

func (d *durationFlag) Type() string { return "duration" }
