package guest_test

import (
	"context"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

// attachFake attaches to a peer that answers the hello, and returns its end.
func attachFake(t *testing.T, opts guest.Options, refusal *guest.Error) (*guest.Client, net.Conn, error) {
	near, far := net.Pipe()
	go func() {
		_ = wire.ReadJSON(far, guest.MaxHello, &guest.Hello{})
		_ = wire.WriteJSON(far, guest.Reply{Error: refusal})
	}()
	client, err := guest.Attach(t.Context(), near, opts)
	if err == nil {
		t.Cleanup(func() { require.NoError(t, client.Close()) })
	}
	return client, far, err
}

// attachMute attaches to a peer that reads and says only what the test writes.
func attachMute(t *testing.T) (*guest.Client, io.Writer, *atomic.Int64) {
	client, far, err := attachFake(t, guest.Options{}, nil)
	require.NoError(t, err)
	var writes atomic.Int64
	go func() {
		for buf := make([]byte, 1<<20); ; writes.Add(1) {
			if _, err := far.Read(buf); err != nil {
				return
			}
		}
	}()
	return client, far, &writes
}

// attachServer attaches to a peer that gives each stream to serve.
func attachServer(t *testing.T, opts guest.Options, serve func(guest.Op, net.Conn)) (*guest.Client, *yamux.Session) {
	client, far, err := attachFake(t, opts, nil)
	require.NoError(t, err)
	mux, err := wire.Server(far)
	require.NoError(t, err)
	go func() {
		for {
			stream, err := mux.Accept()
			if err != nil {
				return
			}
			var req guest.Request
			if wire.ReadJSON(stream, wire.MaxBody, &req) == nil {
				go serve(req.Op, stream)
			}
		}
	}()
	return client, mux
}

// onFakeTime empties yamux's pool of timers, which may not cross a bubble's edge.
func onFakeTime(t *testing.T, test func(*testing.T)) {
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, test)
}

func lost(client *guest.Client) bool {
	select {
	case <-client.Done():
		return true
	default:
		return false
	}
}

func TestAnotherVersionIsNamed(t *testing.T) {
	_, _, err := attachFake(t, guest.Options{}, &guest.Error{Code: guest.CodeVersion})
	require.ErrorIs(t, err, guest.ErrVersion)
}

func TestSilenceEndsACallInAboutFiveSeconds(t *testing.T) {
	onFakeTime(t, func(t *testing.T) {
		client, _, _ := attachMute(t)
		time.Sleep(10 * time.Second)
		start := time.Now()
		_, err := client.AwaitCell(t.Context(), kernelID, "cell")
		require.ErrorIs(t, err, guest.ErrDisconnected)
		assert.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestAnIdleClientIsQuietAndACallIsOneWrite(t *testing.T) {
	onFakeTime(t, func(t *testing.T) {
		client, _, writes := attachMute(t)
		time.Sleep(25 * time.Second)
		assert.EqualValues(t, 1, writes.Load(), "only the request for events")
		time.Sleep(15 * time.Second)
		assert.True(t, lost(client))
	})
}

func TestAnyBytesCountAsLifeAndCannotHoldACall(t *testing.T) {
	onFakeTime(t, func(t *testing.T) {
		client, far, _ := attachMute(t)
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		go func() {
			time.Sleep(time.Second)
			_, err := far.Write([]byte{0, 0, 0, 0, 0, 0, 0, 3, 0, 1, 0, 0}) // 64 KiB are to come, on the call's stream
			for ; err == nil && ctx.Err() == nil; time.Sleep(2 * time.Second) {
				_, err = far.Write([]byte{0})
			}
		}()
		_, err := client.AwaitCell(ctx, kernelID, "cell")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.False(t, lost(client))
		time.Sleep(2 * time.Second)
	})
}

func TestAFailedWriteIsALostConnection(t *testing.T) {
	for range 200 { // the caller and yamux race to hear of it
		near, far := net.Pipe()
		conn := &breakableConn{Conn: near}
		var greeted sync.WaitGroup
		greeted.Go(func() {
			_ = wire.ReadJSON(far, guest.MaxHello, &guest.Hello{})
			_ = wire.WriteJSON(far, guest.Reply{})
			_, _ = far.Read(make([]byte, 1<<10)) // the request for events
		})
		client, err := guest.Attach(t.Context(), conn, guest.Options{})
		require.NoError(t, err)
		greeted.Wait()
		conn.broken.Store(true)
		_, err = client.Usage(t.Context())
		require.ErrorIs(t, err, guest.ErrDisconnected)
		require.True(t, lost(client))
		require.NoError(t, client.Close())
	}
}

type breakableConn struct {
	net.Conn
	broken atomic.Bool
}

func (c *breakableConn) Write(p []byte) (int, error) {
	if c.broken.Load() {
		return 0, io.ErrClosedPipe
	}
	return c.Conn.Write(p)
}

func TestAGuestMayNotOpenStreamsOrPing(t *testing.T) {
	for name, misbehave := range map[string]func(*yamux.Session){
		"stream": func(mux *yamux.Session) {
			if stream, err := mux.Open(); err == nil {
				_, _ = stream.Write([]byte("x"))
			}
		},
		"ping": func(mux *yamux.Session) { _, _ = mux.Ping() },
	} {
		t.Run(name, func(t *testing.T) {
			client, mux := attachServer(t, guest.Options{}, func(guest.Op, net.Conn) {})
			misbehave(mux)
			until(t, "the client to hang up", func() bool { return lost(client) })
		})
	}
}

func TestEgressIsCapped(t *testing.T) {
	onFakeTime(t, func(t *testing.T) {
		var served atomic.Int64
		opts := guest.Options{OnEgress: func(net.Conn) { served.Add(1) }}
		attachServer(t, opts, func(op guest.Op, stream net.Conn) {
			for i := 0; op == guest.OpEvents && i < 2*guest.MaxEgress; i++ {
				_ = wire.WriteJSON(stream, guest.Notice{Egress: true})
			}
		})
		synctest.Wait()
		assert.EqualValues(t, guest.MaxEgress, served.Load(), "a stream that the guest keeps open keeps its place")
	})
}

func TestRepliesOutOfBoundsAreRefused(t *testing.T) {
	frame := func(body string) []byte { return wire.Frame(wire.JSON, []byte(body)) }
	for name, reply := range map[string][]byte{
		"a huge frame":      {'J', 0xff, 0xff, 0xff},
		"too many elements": frame(`{"outcome":{"outputs":[{}` + strings.Repeat(",{}", wire.MaxList) + `]}}`),
		"a long id":         frame(`{"kernel":{"run":"` + strings.Repeat("r", guest.MaxID+1) + `"}}`),
		"a negative size":   frame(`{"file":{"type":"file","size":-1}}`),
		"a made-up reason":  frame(`{"outcome":{"stopped":"whim"}}`),
	} {
		t.Run(name, func(t *testing.T) {
			client, _ := attachServer(t, guest.Options{}, func(op guest.Op, stream net.Conn) {
				if op == guest.OpUsage {
					_, _ = stream.Write(reply)
				}
			})
			_, err := client.Usage(within(t))
			require.ErrorIs(t, err, wire.ErrProtocol)
		})
	}
}
