package session

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	maxThreadBytes     = 256
	maxLabels          = 32
	maxLabelNameBytes  = 64
	maxLabelValueBytes = 256
	maxEnvEntries      = 128
	maxEnvBytes        = 64 << 10
)

// ThreadID is a thread id that has been checked.
type ThreadID string

// ParseThreadID accepts any UTF-8 text of 1 to 256 bytes, except the two that
// URL handling would take for a relative path.
func ParseThreadID(text string) (ThreadID, error) {
	switch {
	case len(text) > maxThreadBytes:
		return "", tooLarge("id", len(text), maxThreadBytes, "bytes")
	case text == "", text == ".", text == "..":
		return "", invalid("id", `must not be empty, "." or ".."`)
	case !utf8.ValidString(text):
		return "", invalid("id", "must be valid UTF-8")
	}
	return ThreadID(text), nil
}

// Options describe a session. A zero field leaves the setting as it is, or at
// its default for a new session.
type Options struct {
	Profile string
	Env     map[string]string
	Labels  map[string]string
	TTL     time.Duration
	IdleTTL time.Duration

	term *store.Term
}

// Validate checks the options' sizes and forms.
func (o Options) Validate() error {
	if len(o.Labels) > maxLabels {
		return tooLarge("labels", len(o.Labels), maxLabels, "entries")
	}
	for name, value := range o.Labels {
		switch {
		case len(name) > maxLabelNameBytes:
			return tooLarge("a name in labels", len(name), maxLabelNameBytes, "bytes")
		case name == "" || strings.Contains(name, "="):
			return invalid("labels", `has the name %q; a name must not be empty or hold "="`, name)
		case len(value) > maxLabelValueBytes:
			return tooLarge(fmt.Sprintf("labels[%q]", name), len(value), maxLabelValueBytes, "bytes")
		}
	}
	return validateEnv(o.Env)
}

func validateEnv(env map[string]string) error {
	if len(env) > maxEnvEntries {
		return tooLarge("env", len(env), maxEnvEntries, "entries")
	}
	size := 0
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return invalid("env", `has the entry %.64q; a name must not be empty or hold "=", and nothing may hold NUL`, name)
		}
		size += len(name) + len(value)
	}
	if size > maxEnvBytes {
		return tooLarge("env", size, maxEnvBytes, "bytes")
	}
	return nil
}

// conflict reports the options that only a new sandbox could honour.
func (o Options) conflict(record *store.Record) error {
	switch {
	case record.Sandbox == nil && !record.Hibernated:
		return nil
	case o.Profile != "" && o.Profile != record.Profile:
		return fmt.Errorf("%w: its profile is %q. Delete it first, or use another id", ErrConflict, record.Profile)
	case o.Env != nil && !maps.Equal(o.Env, record.Env):
		return fmt.Errorf("%w: its env differs. Delete it first, or use another id", ErrConflict)
	}
	return nil
}

// changes reports whether applying the options to a live session would alter it.
func (o Options) changes(record *store.Record) bool {
	return o.Labels != nil && !maps.Equal(o.Labels, record.Labels) ||
		o.TTL != 0 && o.TTL != record.TTL ||
		o.IdleTTL != 0 && o.IdleTTL != record.IdleTTL
}

// applyTo counts the TTL from the session's start, so that sending the same
// options with each call never puts the end off.
func (o Options) applyTo(record *store.Record) {
	if o.Env != nil {
		record.Env = o.Env
	}
	if o.Labels != nil {
		record.Labels = o.Labels
	}
	if o.term != nil {
		record.Term = o.term
	}
	if o.IdleTTL != 0 {
		record.IdleTTL = o.IdleTTL
	}
	if o.TTL != 0 {
		record.TTL = o.TTL
	}
	if record.TTL != 0 {
		record.ExpiresAt = record.StartedAt.Add(record.TTL)
	}
}

func (t Tenant) allows(profile string) error {
	if slices.Contains(t.Profiles, profile) {
		return nil
	}
	return fmt.Errorf("%w: %.64q is not among this key's profiles (%s)", ErrProfileNotAllowed, profile, strings.Join(t.Profiles, ", "))
}

// overlay returns the entries of all the maps; a later one wins.
func overlay(layers ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}
