package jupyter

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

var megabytes = make([]byte, maxOutboxBytes)

func post(o *outbox, channel jupyterproto.Channel, id string, size int) {
	msg := makeUp(nil, nil, "display_data", nil)
	msg.ID, msg.Buffers = id, [][]byte{megabytes[:size]}
	o.add(channel, msg)
}

// drain returns the id of each message, or the text of a notice, and the mark of them all.
func drain(t *testing.T, o *outbox) (seen []string, mark int64) {
	for {
		batch, mark, _ := o.take(nil)
		if len(batch) == 0 {
			return seen, mark
		}
		for _, p := range batch {
			notice := jupyterproto.Stream{Text: p.msg.ID}
			require.NoError(t, p.msg.Decode(&notice))
			seen = append(seen, notice.Text)
		}
	}
}

func TestOutboxReplaysWhatWasNotConfirmed(t *testing.T) {
	o := newOutbox()
	post(o, jupyterproto.IOPub, "a", 0)
	_, mark := drain(t, o)
	post(o, jupyterproto.IOPub, "b", 0)
	drain(t, o)
	post(o, jupyterproto.IOPub, "c", 0)
	o.confirm(mark)

	o.rewind()
	seen, _ := drain(t, o)
	assert.Equal(t, []string{"b", "c"}, seen)

	post(o, jupyterproto.IOPub, "d", 0)
	o.confirm(1 << 40)
	o.rewind()
	seen, _ = drain(t, o)
	assert.Equal(t, []string{"d"}, seen, "a pong cannot confirm what was never sent")
}

func TestFullOutboxDropsOutputAndKeepsReplies(t *testing.T) {
	o := newOutbox()
	post(o, jupyterproto.IOPub, "old", 0)
	post(o, jupyterproto.Shell, "reply", 0)
	for i := range 10 {
		post(o, jupyterproto.IOPub, strconv.Itoa(i), 10<<20)
		require.LessOrEqual(t, o.bytes, maxOutboxBytes)
	}
	seen, mark := drain(t, o)
	assert.Contains(t, seen[0], "missed 8 messages")
	assert.Equal(t, []string{"reply", "7", "8", "9"}, seen[1:])
	o.confirm(mark)
	assert.Zero(t, o.bytes)
}

func TestOutboxTellsOfSentMessagesThatItCouldNotKeep(t *testing.T) {
	for confirmed, want := range map[bool]int{true: 1, false: 2} {
		o := newOutbox()
		post(o, jupyterproto.IOPub, "sent", 20<<20)
		_, mark := drain(t, o)
		post(o, jupyterproto.IOPub, "next", 20<<20)
		if confirmed {
			o.confirm(mark)
		}
		o.rewind()
		seen, _ := drain(t, o)
		require.Len(t, seen, want)
		assert.Equal(t, "next", seen[want-1])
	}
}

func TestOutboxGivesUpAMessageThatBreaksEachConnection(t *testing.T) {
	o := newOutbox()
	post(o, jupyterproto.IOPub, "large", 11<<20)
	post(o, jupyterproto.Shell, "reply", 0)
	for range maxTries {
		seen, _ := drain(t, o)
		require.Equal(t, []string{"large", "reply"}, seen)
		o.rewind()
	}
	seen, _ := drain(t, o)
	assert.Contains(t, seen[0], "11 MiB was left out")
	assert.Equal(t, []string{"reply"}, seen[1:])
}

func TestFullQueueRefusesUntilItIsEmpty(t *testing.T) {
	var q queue
	r := &request{Message: makeUp(nil, nil, "execute_request", nil)}
	for range maxQueued {
		require.True(t, q.push(r))
	}
	for range maxQueued {
		require.False(t, q.push(r))
		q.pop()
	}
	assert.Zero(t, q.bytes)
	assert.True(t, q.push(r))
}
