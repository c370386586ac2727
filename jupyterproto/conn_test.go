package jupyterproto

import (
	"bytes"
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOpenRefusesAFaultyHandshake(t *testing.T) {
	plain := greeting()
	copy(plain[12:], "PLAIN")
	for name, tc := range map[string]struct {
		peer *scriptedConn
		want string
	}{
		"hangs up":            {scripted(), "EOF"},
		"not ZeroMQ":          {scripted(bytes.Repeat([]byte("HTTP"), 20)), "invalid greeting"},
		"other mechanism":     {scripted(plain), "security mechanism"},
		"truncated metadata":  {scripted(greeting(), frame(flagCommand, []byte("\x05READY\x02ab"))), "malformed"},
		"unknown socket type": {scripted(greeting(), ready("TOASTER")), "malformed"},
		"wrong socket type":   {scripted(greeting(), ready("PUB")), "not compatible"},
		"empty command":       {scripted(greeting(), frame(flagCommand, nil)), "unmarshal"},
		"huge command":        {scripted(greeting(), longHeader(flagCommand, 1<<40)), "too large"},
		"endless command":     {scripted(greeting(), frame(flagCommand|flagMore, nil)), "unexpected"},
		"message for READY":   {scripted(greeting(), frame(0, []byte("hi"))), "unexpected"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Open(t.Context(), tc.peer, Shell, Options{Key: testKey})
			require.ErrorContains(t, err, tc.want)
			assert.Equal(t, 1, tc.peer.closes)
		})
	}
}

func TestOpenRefusesBadArguments(t *testing.T) {
	for want, tc := range map[string]struct {
		channel Channel
		opts    Options
	}{
		"signing key":     {Shell, Options{}},
		"identity":        {Shell, Options{Key: testKey, Identity: strings.Repeat("i", 256)}},
		"MaxMessageBytes": {Shell, Options{Key: testKey, MaxMessageBytes: -1}},
		"no such channel": {"hb", Options{Key: testKey}},
	} {
		peer := scripted(greeting(), ready("ROUTER"))
		_, err := Open(t.Context(), peer, tc.channel, tc.opts)
		require.ErrorContains(t, err, want)
		assert.Equal(t, 1, peer.closes)
	}
}

func TestContextEndsAStalledHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := Open(ctx, near, Shell, Options{Key: testKey})
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestOpenWaitsForASlowPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script, slow := io.Pipe()
		time.AfterFunc(time.Minute, func() { _, _ = slow.Write(append(greeting(), ready("ROUTER")...)) })
		_, err := Open(t.Context(), &scriptedConn{script: script}, Shell, Options{Key: testKey})
		require.NoError(t, err)
	})
}

func TestConnOutlivesTheContextOfOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := pipeToRouter(t)
		ctx, cancel := context.WithCancel(t.Context())
		c, err := Open(ctx, near, Shell, Options{Key: testKey})
		require.NoError(t, err)
		cancel()
		synctest.Wait()
		go func() { _, _ = far.Write(multipart(signed("{}")...)) }()
		_, err = c.Receive()
		require.NoError(t, err)
	})
}

func TestIOPubSubscribesToEverythingAndOnlyReceives(t *testing.T) {
	peer := scripted(greeting(), ready("XPUB"), frame(flagMore, []byte("topic")), multipart(signed("{}")...))
	c, err := Open(t.Context(), peer, IOPub, Options{Key: testKey})
	require.NoError(t, err)
	assert.Equal(t, frame(0, []byte{0x01}), peer.writes[len(peer.writes)-1])
	m, err := c.Receive()
	require.NoError(t, err)
	assert.Equal(t, []string{"m1", "stream", "p1"}, []string{m.ID, m.Type, m.ParentID})
	require.ErrorContains(t, c.Send(t.Context(), m), "only receives")
}

func TestFaultyFramesAreFinal(t *testing.T) {
	good := multipart(signed("{}")...)
	for name, tc := range map[string]struct {
		wire []byte
		want error
	}{
		"huge length":         {longHeader(0, 1<<62), ErrTooLarge},
		"length past int64":   {longHeader(0, 1<<64-1), ErrTooLarge},
		"one byte over":       {frame(0, make([]byte, 1001)), ErrTooLarge},
		"over in sum":         {bytes.Repeat(frame(flagMore, make([]byte, 100)), 11), ErrTooLarge},
		"endless MORE frames": {bytes.Repeat(frame(flagMore, nil), maxFrames+1), ErrTooLarge},
		"PING":                {frame(flagCommand, []byte("\x04PING")), errBadFrame},
		"reserved flag":       {frame(0x80, nil), errBadFrame},
		"torn frame":          {longHeader(0, 900), io.ErrUnexpectedEOF},
	} {
		t.Run(name, func(t *testing.T) {
			c, peer := openScripted(t, 1000, tc.wire, good)
			for range 2 {
				_, err := c.Receive()
				require.ErrorIs(t, err, tc.want)
				require.NotErrorIs(t, err, ErrBadMessage)
			}
			require.ErrorIs(t, c.Send(t.Context(), request(t, "a")), tc.want)
			require.NoError(t, c.Close())
			assert.Equal(t, 1, peer.closes)
			assert.Empty(t, peer.writes)
		})
	}
}

func TestBoundsApplyToEachMessageAlone(t *testing.T) {
	frames := signed("{}")
	const count = maxFrames
	c, _ := openScripted(t, len(bytes.Join(frames, nil)), bytes.Repeat(multipart(frames...), count))
	for range count {
		_, err := c.Receive()
		require.NoError(t, err)
	}
}

func TestAnHonestLargeFrameArrives(t *testing.T) {
	content := `{"text":"` + strings.Repeat("x", 20_000_000) + `"}`
	c, _ := openScripted(t, 0, multipart(signed(content)...))
	m, err := c.Receive()
	require.NoError(t, err)
	assert.Len(t, m.Content, len(content))
}

func TestBadMessagesLeaveTheConnUsable(t *testing.T) {
	altered, unsigned := signed("{}"), signed("{}")
	altered[5], unsigned[1] = []byte(`{"a":1}`), nil
	for name, frames := range map[string][][]byte{
		"altered":      altered,
		"unsigned":     unsigned,
		"no delimiter": signed("{}")[1:],
		"too few":      signed("{}")[:5],
		"bad JSON":     signed("{"),
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := openScripted(t, 0, multipart(frames...), multipart(signed("{}")...))
			_, err := c.Receive()
			require.ErrorIs(t, err, ErrBadMessage)
			_, err = c.Receive()
			require.NoError(t, err)
		})
	}
}

func TestInvalidUTF8IsVerifiedAndThenRepaired(t *testing.T) {
	c, _ := openScripted(t, 0, multipart(signed("{\"text\":\"L\x9fR\"}")...))
	m, err := c.Receive()
	require.NoError(t, err)
	assert.Contains(t, string(m.Content), "L\uFFFDR")
}

func TestSendIsOneWrite(t *testing.T) {
	c, peer := openScripted(t, 0)
	sent := request(t, "a")
	sent.Buffers = [][]byte{{0, 0xff}, make([]byte, 100_000)}
	require.NoError(t, c.Send(t.Context(), sent))
	require.Len(t, peer.writes, 1)
	frames, err := readFrames(bytes.NewReader(peer.writes[0]))
	require.NoError(t, err)
	got, err := decode(testKey, frames)
	require.NoError(t, err)
	assert.Equal(t, sent, got)
}

func TestConcurrentSendsDoNotMix(t *testing.T) {
	c, far := openPipe(t)
	const senders = 50
	var wg sync.WaitGroup
	defer wg.Wait()
	for i := range senders {
		m := request(t, strconv.Itoa(i))
		wg.Go(func() { assert.NoError(t, c.Send(t.Context(), m)) })
	}
	seen := map[string]bool{}
	for range senders {
		frames, err := readFrames(far)
		require.NoError(t, err)
		m, err := decode(testKey, frames)
		require.NoError(t, err)
		seen[m.ID] = true
	}
	assert.Len(t, seen, senders)
}

func TestADeadPeerIsReported(t *testing.T) {
	c, far := openPipe(t)
	require.NoError(t, far.Close())
	require.ErrorIs(t, c.Send(t.Context(), request(t, "a")), io.ErrClosedPipe)
	_, err := c.Receive()
	require.ErrorIs(t, err, io.ErrClosedPipe)
}

func TestContextEndsABlockedSendAndTheConn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := openPipe(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, c.Send(ctx, request(t, "a")), context.DeadlineExceeded)
		_, err := c.Receive()
		require.ErrorIs(t, err, net.ErrClosed)
	})
}

func TestAHangUpSparesTheConnUnlessTheWriteIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := openPipe(t)
		ctx, hangUp := context.WithCancel(t.Context())
		first, second := request(t, "first"), request(t, "second")
		writing, waiting := make(chan error), make(chan error)
		go func() { writing <- c.Send(ctx, first) }()
		synctest.Wait()
		go func() { waiting <- c.Send(ctx, second) }()
		synctest.Wait()

		hangUp()
		require.ErrorIs(t, <-waiting, context.Canceled)
		go func() { _, _ = io.Copy(io.Discard, far) }()
		require.NoError(t, <-writing)
		require.ErrorIs(t, c.Send(ctx, second), context.Canceled)
		time.Sleep(2 * writeGrace)
		require.NoError(t, c.Send(t.Context(), second))
	})
}

func TestCloseEndsEveryWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := openPipe(t)
		m := request(t, "a")
		errs := make(chan error)
		for range 3 {
			go func() { errs <- c.Send(t.Context(), m) }()
		}
		go func() {
			_, err := c.Receive()
			errs <- err
		}()
		synctest.Wait()
		require.NoError(t, c.Close())
		for range 4 {
			require.ErrorIs(t, <-errs, net.ErrClosed)
		}
	})
}
