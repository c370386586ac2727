//go:build linux

package agent

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const (
	maxRecords     = 1024
	maxRecordBytes = 4 << 20 // of all together
)

type cellKey struct{ kernelID, id string }

// record is what is remembered of a cell, for a daemon that missed its end.
type record struct {
	cellKey
	done chan struct{} // closed when the rest is set

	summary        guest.Outcome // without Reply and Outputs
	reply, outputs json.RawMessage
}

func (r *record) size() int {
	size := len(r.reply) + len(r.outputs)
	for _, file := range r.summary.Files {
		size += len(file.Path) + 24
	}
	return size
}

func (r *record) await(ctx context.Context) (guest.Outcome, error) {
	select {
	case <-r.done:
	case <-ctx.Done():
		return guest.Outcome{}, ctx.Err()
	}
	var outputs wire.List[guest.Output]
	_ = json.Unmarshal(r.outputs, &outputs) // a forged record gives what can be read of it
	outcome := r.summary
	outcome.Reply, outcome.Outputs = r.reply, outputs
	return outcome, nil
}

// history holds the records of the latest cells.
type history struct {
	records []*record // oldest first
	bytes   int
}

func (h *history) add(r *record) {
	h.records = append(h.records, r)
	h.bytes += r.size()
	for len(h.records) > maxRecords || h.bytes > maxRecordBytes {
		h.bytes -= h.records[0].size()
		h.records[0] = nil
		h.records = h.records[1:]
	}
}

func (h *history) find(key cellKey) *record {
	for _, r := range slices.Backward(h.records) {
		if r.cellKey == key {
			return r
		}
	}
	return nil
}
