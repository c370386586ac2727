package store

import (
	"encoding/json"
	"time"

	"github.com/kernelboxd/kernelboxd/container"
)

// Record is all that is needed to pick a session up again. The JSON names in
// this file are the stored format: add to them, and never change them.
type Record struct {
	Version int `json:"version"`
	Key
	KernelID   string            `json:"kernel_id"` // a UUID that lasts as long as the record
	Profile    string            `json:"profile"`
	Env        map[string]string `json:"env,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	TTL        time.Duration     `json:"ttl_ns,omitempty"`
	IdleTTL    time.Duration     `json:"idle_ttl_ns,omitempty"`
	CreatedAt  time.Time         `json:"created_at"`
	StartedAt  time.Time         `json:"started_at"` // TTL counts from here; an expired session starts again
	LastUsedAt time.Time         `json:"last_used_at"`
	ExpiresAt  time.Time         `json:"expires_at,omitzero"`
	Sandbox    *Sandbox          `json:"sandbox,omitempty"` // nil once expired or hibernated
	Running    *Running          `json:"running,omitempty"`
	Generation int               `json:"generation"`           // how many kernels the session has had
	Executions int64             `json:"executions"`           // the number of the latest execution
	Notice     *Notice           `json:"notice,omitempty"`     // what the model has yet to be told
	Hibernated bool              `json:"hibernated,omitempty"` // its state is in Saved.Head alone
	Saved      Saved             `json:"saved,omitzero"`
	Term       *Term             `json:"term,omitempty"`
	Aliases    []string          `json:"aliases,omitempty"` // further ids that notebooks know the kernel by, oldest first
}

// Sandbox is recorded before it is made, so that none is ever unaccounted for.
type Sandbox struct {
	ID        string           `json:"id"`
	Secret    string           `json:"secret"` // admits a daemon to the guest
	Image     string           `json:"image"`
	Limits    container.Limits `json:"limits"`
	Isolation string           `json:"isolation,omitempty"`
	Started   bool             `json:"started,omitempty"` // false while it holds nothing of the user's
	// KernelRun names the kernel process that holds the variables. It is empty
	// once the loss of that process has been noted.
	KernelRun string `json:"kernel_run,omitempty"`
	Lost      *Lost  `json:"lost,omitempty"`
}

// Running is what another daemon needs to see a started cell to its end.
type Running struct {
	ExecutionID    string        `json:"execution_id"`
	Number         int64         `json:"number"`
	IdempotencyKey string        `json:"idempotency_key,omitempty"`
	Fingerprint    string        `json:"fingerprint,omitempty"`
	StartedAt      time.Time     `json:"started_at"`
	Timeout        time.Duration `json:"timeout_ns"`
	Budget         int           `json:"budget"` // of the reply's text
	Observe        bool          `json:"observe,omitempty"`
	Streamed       bool          `json:"streamed,omitempty"` // only its caller's hanging up would stop it in time
	Earlier        []Receipt     `json:"earlier,omitempty"`  // for its receipt
}

// Notice is a loss of state.
type Notice struct {
	Cause     string `json:"cause"` // a whole sentence
	FilesLost bool   `json:"files_lost,omitempty"`
	// State and Left are set if a checkpoint has made up for some or all of the loss.
	State string `json:"state,omitempty"` // "restored" or "rewound"
	Left  string `json:"left,omitempty"`  // whole sentences
	// FilesOlder means that files went back to a checkpoint.
	FilesOlder bool `json:"files_older,omitempty"`
	// Earlier tells of the losses before this one that are untold too, and EarlierState is their worst.
	Earlier      string `json:"earlier,omitempty"`
	EarlierState string `json:"earlier_state,omitempty"`
	ToldShell    bool   `json:"told_shell,omitempty"` // a command's reply has had it
	// ToldIn numbers a stored reply that holds the notice but was never fetched.
	ToldIn int64 `json:"told_in,omitempty"`
}

// Execution is one cell in a session's history.
type Execution struct {
	Number         int64           `json:"number"` // from 1, rising
	ID             string          `json:"id"`
	Source         string          `json:"source"` // "api" or "notebook"
	Language       string          `json:"language"`
	Code           string          `json:"code"`
	IdempotencyKey string          `json:"idempotency_key,omitempty"`
	StartedAt      time.Time       `json:"started_at"`
	Reply          json.RawMessage `json:"reply,omitempty"` // empty while it runs
}

// Receipt says that the code sent with an idempotency key has been started.
type Receipt struct {
	Key         string    `json:"key"`
	Fingerprint string    `json:"fingerprint"` // of the language and the code
	ExecutionID string    `json:"execution_id"`
	Number      int64     `json:"number"`
	ExpiresAt   time.Time `json:"expires_at"`
	// Reply is the reply without its bulk, for when the history no longer has
	// it. It is empty until the cell has ended.
	Reply json.RawMessage `json:"reply,omitempty"`
	// Earlier lists the key's runs that a restore had taken back, newest first and
	// without their replies. Another restore can bring one of them back.
	Earlier []Receipt `json:"earlier,omitempty"`
}
