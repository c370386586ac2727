package harness

import (
	"encoding/json"
	"time"
)

// These types spell the API out again, so that a renamed field fails a test.

// Reply is a cell's outcome. A null is the zero value.
type Reply struct {
	Status, Text           string
	Stdout, Stderr, Result string
	Error                  struct{ Name, Value, Traceback string }
	Displays               []struct{ Data map[string]any }
	Files                  []File
	Truncated, Replayed    bool
	State                  string
	Generation             int
	ExecutionID            string `json:"execution_id"`
	DurationMS             int64  `json:"duration_ms"`
	Checkpoint             json.RawMessage
}

// File is one that was uploaded, or that a cell wrote.
type File struct {
	Path string
	Size int64
}

// Info describes a session.
type Info struct {
	ID, Status, Profile string
	KernelID            string `json:"kernel_id"`
	Labels              map[string]string
	Generation          int
	CreatedAt           time.Time `json:"created_at"`
	LastUsedAt          time.Time `json:"last_used_at"`
	ExpiresAt           time.Time `json:"expires_at"`
	TTL                 float64
	IdleTTL             float64 `json:"idle_ttl"`
}

// Command is a command's outcome.
type Command struct {
	ExitCode               int `json:"exit_code"`
	Output, Stdout, Stderr string
	Truncated, Cancelled   bool
	TimedOut               bool `json:"timed_out"`
}
