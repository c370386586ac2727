package boltstore

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// A change is one Save or Delete. Its JSON is part of the stored format.
type change struct {
	Sequence int64          `json:"sequence"`
	Name     []byte         `json:"name"`           // see sessionName
	Save     *store.Encoded `json:"save,omitempty"` // nil deletes the session
}

// A journal holds the changes since the last commit, one to a line, each after
// its checksum and a space.
type journal struct {
	file *os.File
	size int64
	seed uint32 // from the store's id, so that another store's journal is not replayed
}

func openJournal(path, storeID string) (*journal, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600) //nolint:gosec // The operator chooses the path.
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &journal{file: file, size: info.Size(), seed: crc32.ChecksumIEEE([]byte(storeID))}, nil
}

func (j *journal) checksum(body []byte) string {
	return fmt.Sprintf("%08x", crc32.Update(j.seed, crc32.IEEETable, body))
}

// append adds a line. What a failed write leaves is overwritten by the next.
func (j *journal) append(c change) error {
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	line := fmt.Appendf(nil, "%s %s\n", j.checksum(body), body)
	if _, err := j.file.WriteAt(line, j.size); err != nil {
		return err
	}
	j.size += int64(len(line))
	return nil
}

// replay applies the changes that follow the given sequence number. It stops at
// a torn line or a gap, which is where a crash cut the journal short.
func (j *journal) replay(sequence int64, apply func(change) error) error {
	data := make([]byte, j.size)
	if _, err := j.file.ReadAt(data, 0); err != nil {
		return fmt.Errorf("read journal: %w", err)
	}
	for line := range bytes.Lines(data) {
		sum, body, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
		if string(sum) != j.checksum(body) {
			break
		}
		var c change
		if err := json.Unmarshal(body, &c); err != nil {
			return fmt.Errorf("decode journal: %w", err)
		}
		if c.Sequence != sequence+1 {
			continue
		}
		if err := apply(c); err != nil {
			return fmt.Errorf("replay journal: %w", err)
		}
		sequence++
	}
	return nil
}

func (j *journal) clear() error {
	if err := j.file.Truncate(0); err != nil {
		return err
	}
	j.size = 0
	return nil
}

func (j *journal) close() error { return j.file.Close() }
