package session

import (
	"bytes"
	"encoding/binary"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// indexOf takes checkpoints named by their kind's initial and a number, such as "a1 m2".
func indexOf(names string, limit int) store.Saved {
	kinds := map[byte]string{'a': kindAuto, 'm': kindManual, 's': kindStep}
	var saved store.Saved
	for name := range strings.FieldsSeq(names) {
		saved = withHead(saved, store.Checkpoint{ID: name, Kind: kinds[name[0]], Execution: int64(name[1] - '0')}, limit, "")
	}
	return saved
}

func TestWhichCheckpointsStay(t *testing.T) {
	for taken, want := range map[string]string{
		"a1 a2 a3 m4":       "a2 a3 m4",
		"m1 s2 s3 s4 s5 s6": "m1 s4 s5 s6",
		"m1 m2 m3 m4 a5":    "m2 m3 m4 a5",
	} {
		var kept []string
		for _, c := range indexOf(taken, 4).Checkpoints {
			kept = append(kept, c.ID)
		}
		assert.Equal(t, want, strings.Join(kept, " "), taken)
	}
}

func TestTheTargetOfARestoreStays(t *testing.T) {
	saved := withHead(indexOf("s1 s2", 2), store.Checkpoint{ID: "s3", Kind: kindStep}, 2, "s1")
	assert.Equal(t, []string{"s3", "s1"}, lineage(&saved))
}

func TestFallbacksStayOnTheBranch(t *testing.T) {
	record := store.Record{Executions: 3, Saved: indexOf("m1 m2 m3", 9)}
	record.Saved = rewound(&record, &source{Checkpoint: record.Saved.Checkpoints[0]}, false)
	assert.Equal(t, []store.Span{{First: 2, Last: 3}}, record.Saved.Undone)
	assert.Equal(t, []string{"m1"}, lineage(&record.Saved))

	record.Saved = withHead(record.Saved, store.Checkpoint{ID: "m4", Execution: 4}, 9, "")
	assert.Equal(t, []string{"m4", "m1"}, lineage(&record.Saved))
}

func frames(payloads ...string) []byte {
	var stream []byte
	for _, payload := range payloads {
		stream = append(binary.BigEndian.AppendUint32(stream, uint32(len(payload))), payload...)
	}
	return stream
}

func TestOnlyAWholeSaveCounts(t *testing.T) {
	whole := frames("ab", "c", "", `{"skipped":[{"name":"f","reason":"a file"}]}`)
	reader := &stateReader{conn: bytes.NewReader(whole)}
	content, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, "abc", string(content))
	assert.Equal(t, []Skipped{{Name: "f", Reason: "a file"}}, reader.skipped)

	for length := range whole {
		_, err := io.ReadAll(&stateReader{conn: bytes.NewReader(whole[:length])})
		assert.ErrorIs(t, err, errStateCutShort, "cut at %d", length)
	}
	_, err = io.ReadAll(&stateReader{conn: bytes.NewReader(frames("ab", "", `{"error":"no room"}`))})
	assert.EqualError(t, err, "no room")
}

func FuzzStateReader(f *testing.F) {
	f.Add(frames("ab", "", `{"skipped":[{"name":"f"}]}`))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, stream []byte) {
		reader := &stateReader{conn: bytes.NewReader(stream)}
		content, _ := io.ReadAll(reader)
		assert.LessOrEqual(t, len(content), len(stream))
		assert.LessOrEqual(t, len(reader.skipped), maxSkipped)
	})
}
