// Package redisstore keeps sessions in Redis, where several daemons share them.
//
// Every call is one run of the script in store.lua, which also describes the
// keys. No key has a TTL, so no volatile eviction policy can take one.
package redisstore

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	dialTimeout = time.Second
	callTimeout = 3 * time.Second
	perByte     = time.Second / (1 << 20) // on top, so that a large write is not taken for an outage
)

var (
	//go:embed store.lua
	source string
	script = redis.NewScript(source)

	// All that go-redis would print also comes back as an error.
	silenceClient = sync.OnceFunc(logging.Disable)

	// Before version 7, Redis buries a script's error in a longer message.
	passing = regexp.MustCompile(
		`\b(LOADING|READONLY|OOM|BUSY|MISCONF|MASTERDOWN|NOREPLICAS|TRYAGAIN|CLUSTERDOWN|max number of clients)\b`)
)

// Store is a store.Store in Redis.
type Store struct {
	client *redis.Client
	prefix string
	epoch  atomic.Int64 // the highest seen, for a Redis that has forgotten it
	writes atomic.Int64 // numbers them, so that Redis can refuse one that the network held back
	grace  atomic.Int64 // the leases' microseconds if the last heartbeat failed, else 0
}

var _ store.Store = (*Store)(nil)

// Open prepares a client for a redis:// or rediss:// URL, and does not connect
// yet. Daemons share sessions if they name the same deployment. For TLS it
// trusts the system's authorities, and those in the PEM bundle, if any.
func Open(rawURL, deployment string, caBundle []byte) (*Store, error) {
	if deployment == "" {
		return nil, errors.New("the deployment needs a name")
	}
	options, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	if options.TLSConfig != nil && caBundle != nil {
		if options.TLSConfig.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, fmt.Errorf("read the system's certificates: %w", err)
		}
		options.TLSConfig.RootCAs.AppendCertsFromPEM(caBundle)
	}
	options.DialTimeout = dialTimeout
	options.DialerRetries = 1                          // counts attempts
	options.MaxRetries = 1                             // for a pooled connection that died unnoticed
	options.ReadTimeout, options.WriteTimeout = -1, -1 // each call has a deadline
	options.ContextTimeoutEnabled = true
	options.DisableIdentity = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	silenceClient()
	return &Store{client: redis.NewClient(options), prefix: "kernelboxd:{" + url.QueryEscape(deployment) + "}:"}, nil
}

// parseURL quotes nothing of a bad URL: where a password holds a stray
// character, any part of the URL may be part of the password.
func parseURL(rawURL string) (*redis.Options, error) {
	options, err := redis.ParseURL(rawURL)
	if err != nil || strings.Contains(rawURL, "#") {
		return nil, errors.New("the Redis URL is not valid: write redis://[[user]:password@]host[:port][/db], " +
			"or rediss:// for TLS, and percent-encode the password")
	}
	return options, nil
}

// Close closes the connections.
func (s *Store) Close() error {
	if err := s.client.Close(); !errors.Is(err, redis.ErrClosed) {
		return err
	}
	return nil
}

// ID implements store.Store.
func (s *Store) ID(ctx context.Context) (string, error) {
	reply, err := s.call(ctx, "id", store.Key{}, strings.ToLower(rand.Text()))
	if err != nil {
		return "", err
	}
	return reply[0], nil
}

// call runs one operation of the script. Those that concern no session take
// the zero key.
func (s *Store) call(ctx context.Context, operation string, key store.Key, args ...any) ([]string, error) {
	timeout := callTimeout
	for _, arg := range args {
		if value, ok := arg.([]byte); ok {
			timeout += time.Duration(len(value)) * perByte
		}
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	header := []any{operation, store.FormatVersion, url.QueryEscape(key.Tenant), url.QueryEscape(key.Thread)}
	reply, err := script.Run(bounded, s.client, []string{s.prefix}, append(header, args...)...).StringSlice()
	if err != nil {
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil, ctx.Err()
		}
		return nil, translate(err)
	}
	switch reply[0] {
	case "fenced":
		return nil, store.ErrFenced
	case "ousted":
		return nil, store.ErrOusted
	case "quota":
		return nil, store.ErrQuota
	case "missing":
		return nil, store.ErrNotFound
	case "version":
		found, err := strconv.Atoi(reply[1])
		if err != nil {
			return nil, fmt.Errorf("read the store's format version: %w", err)
		}
		return nil, &store.VersionError{Found: found}
	}
	return reply[1:], nil
}

// translate tells an outage from a refusal that waiting will not mend, such as
// a wrong password.
func translate(err error) error {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("the Redis server is not trusted; name a private authority with --ca-bundle: %w", err)
	}
	if _, answered := errors.AsType[redis.Error](err); !answered || passing.MatchString(err.Error()) {
		return &store.UnavailableError{Backend: "Redis", Err: err}
	}
	if strings.Contains(err.Error(), "unknown command") {
		// The rest of this message repeats the arguments, be they a password or a record.
		return errors.New("the Redis server lacks a command that kernelboxd needs: it must have AUTH, SELECT, EVAL and EVALSHA")
	}
	return fmt.Errorf("refused by Redis: %w", err)
}
