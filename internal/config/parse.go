package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/docker/go-units"
	"github.com/redis/go-redis/v9"

	"github.com/kernelboxd/kernelboxd/internal/egress"
)

// These leave room to add and multiply settings without overflow.
const (
	maxSize     = 1 << 50
	maxNumber   = 1_000_000_000
	maxDuration = 100 * 365 * day
	maxKeyBytes = 512

	day = 24 * time.Hour
)

var identifierPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// optional lets an empty value clear a setting that a weaker source made.
func optional(parse parser[string]) parser[string] {
	return func(text string) (string, error) {
		if text == "" {
			return "", nil
		}
		return parse(text)
	}
}

// ParseDuration reads a Go duration such as "1h30m", a number of days such as
// "7d", or a bare number of seconds. It refuses a negative one.
func ParseDuration(text string) (time.Duration, error) {
	return duration(0)(text)
}

func duration(least time.Duration) parser[time.Duration] {
	return func(text string) (time.Duration, error) {
		ns, ok := nanoseconds(text)
		switch {
		case !ok:
			return 0, errors.New("must be a duration such as 90s, 30m, 12h or 7d")
		case ns < float64(least):
			return 0, fmt.Errorf("must be at least %v", least)
		case ns > float64(maxDuration):
			return 0, errors.New("must be at most 100 years")
		}
		return time.Duration(math.Round(ns)), nil
	}
}

func nanoseconds(text string) (float64, bool) {
	if d, err := time.ParseDuration(text); err == nil {
		return float64(d), true
	}
	unit := time.Second
	if days, ok := strings.CutSuffix(text, "d"); ok {
		text, unit = days, day
	}
	n, err := strconv.ParseFloat(text, 64)
	return n * float64(unit), err == nil && !math.IsNaN(n)
}

func size(least int64) parser[int64] {
	return func(text string) (int64, error) {
		n, err := units.RAMInBytes(text)
		switch {
		case err != nil || n < 0 || n > maxSize:
			return 0, errors.New("must be a size such as 512k, 64MiB or 1g")
		case n < least:
			return 0, fmt.Errorf("must be at least %s (a number with no unit is bytes)", units.BytesSize(float64(least)))
		}
		return n, nil
	}
}

func integer[N int | int64](least N) parser[N] {
	return func(text string) (N, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < int64(least) || n > maxNumber {
			return 0, fmt.Errorf("must be a whole number from %d to %d", least, maxNumber)
		}
		return N(n), nil
	}
}

func decimal(least float64) parser[float64] {
	return func(text string) (float64, error) {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || n < least || n > maxNumber {
			return 0, fmt.Errorf("must be a number, %g or more", least)
		}
		return n, nil
	}
}

func choice(options ...string) parser[string] {
	return func(text string) (string, error) {
		if text = strings.ToLower(text); slices.Contains(options, text) {
			return text, nil
		}
		return "", fmt.Errorf("must be one of %s", strings.Join(options, ", "))
	}
}

func anyText(text string) (string, error) {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return "", errors.New("must be UTF-8 text")
	}
	return text, nil
}

func identifier(text string) (string, error) {
	if !identifierPattern.MatchString(text) {
		return "", errors.New("must be 1 to 63 letters, digits, '.', '_' or '-', and start with a letter or digit")
	}
	return text, nil
}

func word(text string) (string, error) {
	if !visibleASCII(text) || text[0] == '-' {
		return "", errors.New("must be one word that does not start with '-'")
	}
	return text, nil
}

func requirement(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == "" || text[0] == '-' || strings.ContainsFunc(text, unicode.IsControl) {
		return "", errors.New("must be a requirement such as openpyxl or polars>=1, on one line")
	}
	return text, nil
}

// apiKey drops the line end that a mounted secret often has.
func apiKey(text string) (string, error) {
	text = strings.TrimSpace(text)
	if !visibleASCII(text) || len(text) > maxKeyBytes {
		return "", fmt.Errorf("must be 1 to %d printable ASCII characters, with no spaces", maxKeyBytes)
	}
	return text, nil
}

func visibleASCII(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

func listenAddress(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || strings.ContainsAny(host, "/ ") {
		return "", errors.New("must be HOST:PORT, such as " + DefaultListen)
	}
	return text, nil
}

func urlWith(schemes ...string) parser[string] {
	return func(text string) (string, error) {
		u, err := url.Parse(text)
		if err != nil || !slices.Contains(schemes, u.Scheme) || u.Hostname() == "" {
			return "", fmt.Errorf("must be a URL that starts with %s://", strings.Join(schemes, ":// or "))
		}
		return text, nil
	}
}

func redisURL(text string) (string, error) {
	if _, err := redis.ParseURL(text); err != nil || strings.Contains(text, "#") { // err may quote the password
		return "", errors.New("must be a URL such as redis://[:PASSWORD@]HOST:6379/0 or rediss://..., with the password percent-encoded")
	}
	return text, nil
}

func webOrigin(text string) (string, error) {
	origin := strings.ToLower(strings.TrimSuffix(text, "/"))
	u, err := url.Parse(origin)
	if err != nil || u.Hostname() == "" || u.Scheme+"://"+u.Host != origin || strings.Contains(origin, "*") {
		return "", errors.New("must be an origin such as https://app.example.com, with no path or wildcard")
	}
	if u.Scheme == "http" && u.Port() == "80" || u.Scheme == "https" && u.Port() == "443" {
		origin = strings.TrimSuffix(origin, ":"+u.Port())
	}
	return origin, nil
}

func absolutePath(text string) (string, error) {
	if text == "~" || strings.HasPrefix(text, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("needs a home directory: %w", err)
		}
		text = home + text[1:]
	}
	return filepath.Abs(text)
}

func publicHost(text string) (string, error) {
	_, err := egress.ParsePolicy([]string{text}, nil)
	return text, hostError(err)
}

func privateHost(text string) (string, error) {
	_, err := egress.ParsePolicy(nil, []string{text})
	return text, hostError(err)
}

// hostError keeps the reason and drops the entry, which the caller names.
func hostError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot be allowed: %w", cmp.Or(errors.Unwrap(err), err))
}
