package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// The operations on archives.
const (
	OpPlanArchive    Op = "plan_archive"
	OpReadArchive    Op = "read_archive"
	OpWriteArchive   Op = "write_archive"
	OpFinishArchives Op = "finish_archives"
)

// Bounds on an ArchivePlan.
const (
	MaxArchiveParts = 256
	MaxSkipped      = 100 // the last then counts the rest
	MaxSkippedName  = 1 << 10
)

// ArchivePlan divides the session's files into parts.
type ArchivePlan struct {
	Parts   []ArchivePart `json:"parts"`
	Skipped []Skipped     `json:"skipped"`
}

// ArchivePart is a tar stream of some of the session's files.
type ArchivePart struct {
	Name        string `json:"name"`        // starts with a slash
	Fingerprint string `json:"fingerprint"` // changes whenever the stream would
	Size        int64  `json:"size"`        // of the files' data; the stream adds headers
}

// Skipped is something that the parts do not keep.
type Skipped struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// PlanArchive surveys the session's files without reading them.
func (c *Client) PlanArchive(ctx context.Context) (ArchivePlan, error) {
	reply, err := c.ask(ctx, Request{Op: OpPlanArchive})
	return reply.Plan, err
}

// ReadArchive streams a part of the latest plan. The reader, which also ends
// with ctx, gives the whole part or an error. The caller must bound its length.
func (c *Client) ReadArchive(ctx context.Context, part string) (io.ReadCloser, error) {
	call, _, err := c.beginTransfer(ctx, Request{Op: OpReadArchive, Path: part})
	if err != nil {
		return nil, err
	}
	return &archiveReader{call: call}, nil
}

// WriteArchive unpacks a part into a fresh sandbox. Parts may come in any
// order, or at once. After a failure the sandbox holds some of the files.
func (c *Client) WriteArchive(ctx context.Context, r io.Reader) error {
	_, err := c.upload(ctx, Request{Op: OpWriteArchive}, r)
	return err
}

// FinishArchives follows the last WriteArchive, and gives directories their
// modes and times.
func (c *Client) FinishArchives(ctx context.Context) error {
	_, err := c.ask(ctx, Request{Op: OpFinishArchives})
	return err
}

// archiveReader reads data frames up to the reply that says how they ended.
type archiveReader struct {
	call      *call
	buf, left []byte
	err       error
}

func (r *archiveReader) Read(p []byte) (int, error) {
	if len(r.left) == 0 && r.err == nil {
		r.left, r.err = r.next()
	}
	n := copy(p, r.left)
	r.left = r.left[n:]
	return n, r.err
}

func (r *archiveReader) next() ([]byte, error) {
	_ = r.call.SetReadDeadline(time.Now().Add(callTimeout))
	kind, body, err := wire.Read(r.call, r.buf, wire.ChunkSize)
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return nil, blame(r.call.ctx, fmt.Errorf("%w: an archive was cut short", wire.ErrProtocol))
	case err != nil:
		return nil, blame(r.call.ctx, err)
	case kind == wire.Data && len(body) > 0:
		r.buf = body
		return body, nil
	}
	if _, err := decodeReply(kind, body); err != nil {
		return nil, err
	}
	return nil, io.EOF
}

func (r *archiveReader) Close() error {
	r.call.end()
	return nil
}

func (p *ArchivePlan) valid() bool {
	names := map[string]bool{}
	return len(p.Parts) <= MaxArchiveParts && len(p.Skipped) <= MaxSkipped &&
		all(p.Skipped, func(s Skipped) bool { return len(s.Name) <= MaxSkippedName && areIDs(s.Reason) }) &&
		all(p.Parts, func(part ArchivePart) bool {
			repeated := names[part.Name]
			names[part.Name] = true
			return !repeated && part.Name != "" && part.Name[0] == '/' && areIDs(part.Name, part.Fingerprint) &&
				0 <= part.Size && part.Size < 1<<54 // so that their sum cannot overflow
		})
}

// UnmarshalJSON bounds the lists while it decodes them.
func (p *ArchivePlan) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &struct {
		Parts   *wire.List[ArchivePart] `json:"parts"`
		Skipped *wire.List[Skipped]     `json:"skipped"`
	}{(*wire.List[ArchivePart])(&p.Parts), (*wire.List[Skipped])(&p.Skipped)})
}
