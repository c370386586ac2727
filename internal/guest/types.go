// Package guest is the daemon's client for kernelbox-guest, which is PID 1 of
// every sandbox, and the protocol between them (docs/guest-protocol.md).
//
// The guest shares a uid with the user's code, so the client trusts nothing
// that it says: every length, count and wait is bounded.
package guest

import (
	"encoding/json"
	"errors"
	"time"
)

var (
	// ErrStaleEpoch means that a later owner has attached to the sandbox.
	ErrStaleEpoch = errors.New("the sandbox has a newer owner")
	// ErrVersion means that the guest speaks another version of the protocol.
	ErrVersion = errors.New("the guest speaks another protocol version")
	// ErrDisconnected means that the stream was lost. The sandbox may be well,
	// and the call may have taken effect.
	ErrDisconnected = errors.New("the connection to the sandbox was lost")
	// ErrUnknownCell means that a cell never began or has been forgotten.
	ErrUnknownCell = errors.New("the guest knows no such cell")
)

// Error is a refusal by the guest. Its Code is always one of those below.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Redacted stands for the message in a log, since that may name a user's files.
func (e *Error) Redacted() string { return "the guest answered " + e.Code }

// The codes of an Error.
const (
	CodeFileNotFound      = "file_not_found"
	CodePermissionDenied  = "permission_denied"
	CodeIsDirectory       = "is_directory"
	CodeNotDirectory      = "not_directory"
	CodeDirectoryNotEmpty = "directory_not_empty"
	CodeNotRegularFile    = "not_regular_file"
	CodeSymlinkLoop       = "symlink_loop"
	CodeInvalidPath       = "invalid_path"
	CodeUploadIncomplete  = "upload_incomplete"
	CodeDiskFull          = "disk_full"
	CodeTooLarge          = "too_large"

	CodeTooManyCommands = "too_many_commands"
	CodeUnknownCommand  = "command_not_found"
	CodeInvalidRequest  = "invalid_request"
	CodeNoKernel        = "no_kernel"
	CodeKernelStart     = "kernel_start_failed"
	CodeInternal        = "guest_error"
)

// Kernel is a running kernel.
type Kernel struct {
	Run      string `json:"run"`                 // random; names this process
	Key      string `json:"key"`                 // signs its Jupyter messages
	Started  bool   `json:"started,omitempty"`   // by this call
	Cell     string `json:"cell,omitempty"`      // running now
	LastExit *Exit  `json:"last_exit,omitempty"` // of the run before
}

// Exit says how a kernel died.
type Exit struct {
	Run    string     `json:"run"`
	Code   int        `json:"code"`             // 128+n after signal n
	Signal string     `json:"signal,omitempty"` // such as "SIGKILL"
	OOM    bool       `json:"oom,omitempty"`
	Killed StopReason `json:"killed,omitempty"` // set if the guest killed it
	Stderr string     `json:"stderr,omitempty"` // the tail of its own, which holds any crash report
}

// StopReason says why a cell was stopped or a kernel killed.
type StopReason string

// The reasons. Only the guest gives StopPIDs: the kernel held so many processes
// or threads that the daemon could not connect.
const (
	StopTimeout   StopReason = "timeout"
	StopInterrupt StopReason = "interrupt"
	StopDisk      StopReason = "disk"
	StopRestart   StopReason = "restart"
	StopPIDs      StopReason = "pids"
)

// Outcome is what the guest saw of one cell.
type Outcome struct {
	Stopped  StopReason      `json:"stopped,omitempty"`
	Exit     *Exit           `json:"exit,omitempty"`    // the kernel died under it
	Reply    json.RawMessage `json:"reply,omitempty"`   // the content of its execute_reply
	Outputs  []Output        `json:"outputs,omitempty"` // the launcher's bounded record
	Files    []ChangedFile   `json:"files,omitempty"`
	Duration time.Duration   `json:"duration"`
	OOMKills int             `json:"oom_kills,omitempty"` // processes killed for memory meanwhile
	// DiskFull means that the files grew past their limit meanwhile. A quick
	// writer meets the file-size rlimit, and ends, before it can be stopped.
	DiskFull bool `json:"disk_full,omitempty"`
	// Thinned means that processes were killed to free pids since the cell before.
	Thinned bool `json:"thinned,omitempty"`
}

// Output is one iopub message of a cell.
type Output struct {
	Type    string          `json:"msg_type"`
	Content json.RawMessage `json:"content,omitempty"`
}

// ChangedFile is a file under /workspace that a cell made or changed.
type ChangedFile struct {
	Path string `json:"path"` // absolute
	Size int64  `json:"size"`
}

// Event reports that a cell or a process ended, or a kernel exited. A cell that
// dies with its kernel gives both, in that order.
type Event struct {
	Kernel string   `json:"kernel"`
	Cell   string   `json:"cell,omitempty"`
	Ended  *Outcome `json:"ended,omitempty"` // without Reply and Outputs
	Exit   *Exit    `json:"exit,omitempty"`

	Process int `json:"process,omitempty"` // the pid of one that ended
}

// Usage is what a sandbox uses now.
type Usage struct {
	Memory int64 `json:"memory"`
	Disk   int64 `json:"disk"`
	PIDs   int   `json:"pids"`
}

// The types of a FileInfo.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
	TypeSymlink   = "symlink"
	TypeOther     = "other"
)

// FileInfo describes a file in the sandbox.
type FileInfo struct {
	Path       string    `json:"path"` // absolute
	Name       string    `json:"name"`
	Type       string    `json:"type"`
	Size       int64     `json:"size"`
	Mode       uint32    `json:"mode"` // permission bits
	ModifiedAt time.Time `json:"modified_at"`
}

// Listing is the content of a directory, sorted by name.
type Listing struct {
	Path      string     `json:"path"`
	Entries   []FileInfo `json:"entries"`
	Truncated bool       `json:"truncated,omitempty"`
}

// Command is a bash script to run beside the kernel.
type Command struct {
	ID      string            `json:"id,omitempty"` // for CancelCommand; unique among those running
	Script  string            `json:"-"`            // travels in a frame of its own
	Dir     string            `json:"dir,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Timeout time.Duration     `json:"timeout,omitempty"` // zero is none
}

// CommandResult says how a command ended.
type CommandResult struct {
	ExitCode  int  `json:"exit_code"` // 128+n after signal n
	TimedOut  bool `json:"timed_out,omitempty"`
	Cancelled bool `json:"cancelled,omitempty"`
	DiskFull  bool `json:"disk_full,omitempty"`
	Thinned   bool `json:"thinned,omitempty"` // processes were killed to free pids meanwhile
}
