package guest

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

func FuzzDecoders(f *testing.F) {
	for _, seed := range []string{
		`{"error":{"code":"made up","message":"m"}}`,
		`{"kernel":{"run":"r","key":"k","last_exit":{"code":137,"signal":"SIGKILL","oom":true}}}`,
		`{"outcome":{"stopped":"disk","reply":{},"outputs":[{"msg_type":"stream","content":{}}],"files":null}}`,
		`{"listing":{"entries":[{"path":"/a","type":"file","modified_at":"2026-01-02T03:04:05Z"}]}}`,
		`{"event":{"kernel":"k","cell":"c","ended":{"files":[{"path":"/a","size":1}]}},"egress":true}`,
	} {
		f.Add([]byte(seed))
		f.Add(wire.Frame(wire.JSON, []byte(seed)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, input := range [][]byte{data, wire.Frame(wire.JSON, data)} {
			reply, err := readReply(bytes.NewReader(input))
			if refusal, ok := errors.AsType[*Error](err); ok {
				require.Contains(t, append(knownCodes, CodeInternal), refusal.Code)
				require.LessOrEqual(t, len(refusal.Message), maxMessage)
			}
			require.GreaterOrEqual(t, reply.File.Size, int64(0))
			require.LessOrEqual(t, len(reply.Outcome.Outputs), wire.MaxList)
			require.LessOrEqual(t, len(reply.Kernel.Key), MaxID)
			if notice, _ := readNotice(bytes.NewReader(input)); notice.Event != nil {
				require.LessOrEqual(t, len(notice.Event.Cell), MaxID)
			}
		}
	})
}
