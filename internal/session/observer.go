package session

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"
)

// Observer is told what a manager does, to count it. Its methods may be called
// under a session's lock, so they must be quick and must not call the manager.
type Observer interface {
	// CellQueued gives the time that a cell waited for its turn.
	CellQueued(waited time.Duration)
	CellEnded(status Status, took time.Duration)
	// PoolAsked says whether a session that needed a sandbox found one ready.
	PoolAsked(profile string, hit bool)
	SandboxBooted(profile string, took time.Duration, err error)
	SessionWoken(took time.Duration, err error)
	// KernelDied gives one of [Deaths].
	KernelDied(death string)
	// CheckpointEnded gives "ok", "failed" or "cancelled".
	CheckpointEnded(kind, outcome string, took time.Duration)
	// CheckpointStored gives a checkpoint's size, and what it added to the store.
	CheckpointStored(bytes, added int64)
}

const otherDeath = "other"

// deaths knows the causes of notices by their opening words.
var deaths = []struct{ opening, name string }{
	{"The kernel ran out of memory", "memory"},
	{"The kernel was killed for writing past the disk limit", "disk"},
	{"The sandbox was removed for holding", "disk"},
	{"The kernel was killed for using up the limit", "pids"},
	{"The kernel was killed because a cell would not stop", "unstoppable"},
	{"The kernel was killed by the signal", "signal"},
	{"The kernel exited", "exit"},
	{causeUnresponsive, "unresponsive"},
	{causeSandboxStuck, "unresponsive"},
	{causeRestarted, "restart"},
	{"The sandbox", "sandbox_lost"},
	{"The session expired at the end", "ttl"},
	{"The session's time was up", "ttl"},
	{"The session expired after", "idle"},
}

// Deaths lists the ways in which a session loses its kernel, other than by being saved or deleted.
func Deaths() []string {
	names := []string{otherDeath}
	for _, death := range deaths {
		names = append(names, death.name)
	}
	return names
}

func deathOf(cause string) string {
	for _, death := range deaths {
		if strings.HasPrefix(cause, death.opening) {
			return death.name
		}
	}
	return otherDeath
}

// Phases counts the sessions that have a sandbox on this replica.
func (m *Manager) Phases() map[Phase]int {
	counts := map[Phase]int{PhaseStarting: 0, PhaseIdle: 0, PhaseBusy: 0}
	for _, s := range m.resident() {
		if record := s.snapshot(); record.Sandbox != nil {
			counts[m.describe(&record).Phase]++
		}
	}
	return counts
}

// Capacity is how many sandboxes this replica's sessions may have.
func (m *Manager) Capacity() int { return m.config.MaxSessions }

// Digest stands for the id in logs, since thread ids are often personal.
func (t ThreadID) Digest() string {
	digest := sha256.Sum256([]byte(t))
	return hex.EncodeToString(digest[:6])
}
