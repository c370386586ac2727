package guest

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// Version changes when an older guest could misread a newer daemon. New
// operations and optional fields do not change it.
const Version = 1

// Bounds that both ends know.
const (
	MaxHello  = 1 << 10
	MaxID     = 256 // of a kernel, cell or command
	MaxPath   = 4096
	MaxScript = 1 << 20
	MaxEgress = 32 // connections at once; more wait their turn in the sandbox
)

// Args returns the arguments of "kernelbox-guest serve". A cell can read them,
// so they hold only a digest of the secret.
func Args(secret string, limits container.Limits) []string {
	return []string{
		"--secret-sha256=" + Digest(secret),
		"--disk=" + strconv.FormatInt(limits.Disk, 10),
		"--pids=" + strconv.FormatInt(limits.PIDs, 10),
	}
}

// Digest is what the guest knows of the secret.
func Digest(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Hello opens a connection. The guest answers with a Reply.
type Hello struct {
	Version int    `json:"version"`
	Secret  string `json:"secret"`
	Epoch   int64  `json:"epoch"`
	Egress  bool   `json:"egress,omitempty"` // the daemon takes proxy connections
}

// Codes that the client turns into errors of their own.
const (
	CodeVersion     = "version"
	CodeStaleEpoch  = "stale_epoch"
	CodeUnknownCell = "unknown_cell"
)

// Op names what a stream is for.
type Op string

// The operations.
const (
	OpEvents        Op = "events"
	OpEgress        Op = "egress"
	OpEnsureKernel  Op = "ensure_kernel"
	OpKillKernel    Op = "kill_kernel"
	OpDialKernel    Op = "dial_kernel"
	OpStopCell      Op = "stop_cell"
	OpAwaitCell     Op = "await_cell"
	OpUsage         Op = "usage"
	OpSaveOutput    Op = "save_output"
	OpWriteFile     Op = "write_file"
	OpReadFile      Op = "read_file"
	OpRemove        Op = "remove"
	OpList          Op = "list"
	OpRunCommand    Op = "run_command"
	OpCancelCommand Op = "cancel_command"
)

// Request is the first frame of every stream.
type Request struct {
	Op        Op                `json:"op"`
	Kernel    string            `json:"kernel,omitempty"`
	Channel   string            `json:"channel,omitempty"`
	Cell      string            `json:"cell,omitempty"`
	Reason    StopReason        `json:"reason,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Path      string            `json:"path,omitempty"`
	Recursive bool              `json:"recursive,omitempty"`
	Size      int64             `json:"size,omitempty"` // of an output to save
	Command   Command           `json:"command,omitzero"`

	Process     Process `json:"process,omitzero"`
	Retired     []int   `json:"retired,omitempty"` // pids that Process must not have
	Signal      int     `json:"signal,omitempty"`
	Destination string  `json:"destination,omitempty"`
	Depth       int     `json:"depth,omitempty"`
	Watch       Watch   `json:"watch,omitzero"`
}

// Reply holds an error, or the one field that its request asks for.
type Reply struct {
	Error   *Error        `json:"error,omitempty"`
	Kernel  Kernel        `json:"kernel,omitzero"`
	Outcome Outcome       `json:"outcome,omitzero"`
	Usage   Usage         `json:"usage,omitzero"`
	File    FileInfo      `json:"file,omitzero"`
	Listing Listing       `json:"listing,omitzero"`
	Result  CommandResult `json:"result,omitzero"`
	Plan    ArchivePlan   `json:"plan,omitzero"`

	Process Process           `json:"process,omitzero"`
	Dropped int64             `json:"dropped,omitempty"` // of Process's output
	End     ProcessEnd        `json:"end,omitzero"`
	PIDs    wire.List[int]    `json:"pids,omitempty"`
	Entries wire.List[Entry]  `json:"entries,omitempty"`
	Watcher string            `json:"watcher,omitempty"`
	Changes wire.List[Change] `json:"changes,omitempty"`
	More    bool              `json:"more,omitempty"` // another reply follows
}

// Notice is one frame of the events stream.
type Notice struct {
	Event  *Event `json:"event,omitempty"`
	Egress bool   `json:"egress,omitempty"` // a proxy connection waits for an OpEgress stream
}
