package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const (
	maxNotice  = 256 << 10
	maxMessage = 8 << 10 // of an Error
)

var (
	knownReasons = []StopReason{"", StopTimeout, StopInterrupt, StopDisk, StopRestart, StopPIDs}
	knownTypes   = []string{TypeFile, TypeDirectory, TypeSymlink, TypeOther}
	knownCodes   = []string{
		CodeFileNotFound, CodePermissionDenied, CodeIsDirectory, CodeNotDirectory, CodeDirectoryNotEmpty,
		CodeNotRegularFile, CodeSymlinkLoop, CodeInvalidPath, CodeUploadIncomplete, CodeDiskFull, CodeTooLarge,
		CodeTooManyCommands, CodeUnknownCommand, CodeInvalidRequest, CodeNoKernel, CodeKernelStart,
		CodeOverflow, CodeExists, CodeOtherVolume,
	}
	errOutOfBounds = fmt.Errorf("%w: a value is out of bounds", wire.ErrProtocol)
)

func readReply(r io.Reader) (Reply, error) {
	kind, body, err := wire.Read(r, nil, wire.MaxBody)
	if err != nil {
		return Reply{}, err
	}
	return decodeReply(kind, body)
}

// decodeReply returns a reply that is within bounds, or the guest's refusal.
func decodeReply(kind wire.Kind, body []byte) (Reply, error) {
	var reply Reply
	if err := wire.Decode(kind, body, &reply); err != nil {
		return Reply{}, err
	}
	switch {
	case reply.Error != nil && reply.Error.Code == CodeUnknownCell:
		return Reply{}, ErrUnknownCell
	case reply.Error != nil:
		return Reply{}, reply.Error.bounded()
	case !reply.valid():
		return Reply{}, errOutOfBounds
	}
	return reply, nil
}

func readNotice(r io.Reader) (Notice, error) {
	var notice Notice
	if err := wire.ReadJSON(r, maxNotice, &notice); err != nil {
		return Notice{}, err
	}
	if e := notice.Event; e != nil && (!areIDs(e.Kernel, e.Cell) || !e.Ended.valid() || !e.Exit.valid()) {
		return Notice{}, errOutOfBounds
	}
	return notice, nil
}

// HasCode reports whether err is the guest's refusal with this code.
func HasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Code == code
}

func (e *Error) bounded() *Error {
	if !slices.Contains(knownCodes, e.Code) {
		e.Code = CodeInternal
	}
	if len(e.Message) > maxMessage {
		e.Message = strings.ToValidUTF8(strings.Clone(e.Message[:maxMessage]), "")
	}
	return e
}

func (r *Reply) valid() bool {
	return areIDs(r.Kernel.Run, r.Kernel.Key, r.Kernel.Cell) && r.Kernel.LastExit.valid() &&
		r.Outcome.valid() &&
		r.Usage.Memory >= 0 && r.Usage.Disk >= 0 && r.Usage.PIDs >= 0 &&
		(r.File == FileInfo{} || r.File.valid()) &&
		len(r.Listing.Path) <= MaxPath && all(r.Listing.Entries, FileInfo.valid) &&
		isExitCode(r.Result.ExitCode) && r.Plan.valid() &&
		r.Process.valid() && r.Dropped >= 0 && isExitCode(r.End.ExitCode) && areIDs(r.Watcher) &&
		all(r.Entries, func(e Entry) bool { return e.valid() }) && all(r.Changes, Change.valid)
}

func (e *Exit) valid() bool {
	return e == nil || areIDs(e.Run, e.Signal) && isExitCode(e.Code) && len(e.Stderr) <= maxMessage &&
		slices.Contains(knownReasons, e.Killed)
}

func (o *Outcome) valid() bool {
	return o == nil || slices.Contains(knownReasons, o.Stopped) && o.Exit.valid() && o.Duration >= 0 && o.OOMKills >= 0 &&
		all(o.Outputs, func(out Output) bool { return areIDs(out.Type) }) &&
		all(o.Files, func(f ChangedFile) bool { return len(f.Path) <= MaxPath && f.Size >= 0 })
}

func (f FileInfo) valid() bool {
	return len(f.Path) <= 3*MaxPath && len(f.Name) <= MaxPath && f.Size >= 0 && f.Mode <= 0o7777 &&
		slices.Contains(knownTypes, f.Type)
}

func areIDs(ids ...string) bool {
	return all(ids, func(id string) bool { return len(id) <= MaxID })
}

func isExitCode(code int) bool { return 0 <= code && code <= 255 }

func all[T any](elements []T, ok func(T) bool) bool {
	return !slices.ContainsFunc(elements, func(element T) bool { return !ok(element) })
}

// UnmarshalJSON bounds the lists while it decodes them.
func (o *Outcome) UnmarshalJSON(data []byte) error {
	type plain Outcome
	return json.Unmarshal(data, &struct {
		*plain
		Outputs *wire.List[Output]      `json:"outputs"`
		Files   *wire.List[ChangedFile] `json:"files"`
	}{(*plain)(o), (*wire.List[Output])(&o.Outputs), (*wire.List[ChangedFile])(&o.Files)})
}

// UnmarshalJSON bounds the entries while it decodes them.
func (l *Listing) UnmarshalJSON(data []byte) error {
	type plain Listing
	return json.Unmarshal(data, &struct {
		*plain
		Entries *wire.List[FileInfo] `json:"entries"`
	}{(*plain)(l), (*wire.List[FileInfo])(&l.Entries)})
}
