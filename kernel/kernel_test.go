package kernel_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kernelboxd/kernelboxd/internal/testbed"
	"github.com/kernelboxd/kernelboxd/jupyterproto"
	"github.com/kernelboxd/kernelboxd/kernel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type observer = func(jupyterproto.Channel, *jupyterproto.Message, bool)

func connect(ctx context.Context, stock *testbed.Kernel, key []byte, onMessage observer) (*kernel.Kernel, error) {
	return kernel.Connect(ctx, kernel.Config{
		Key:       key,
		OnMessage: onMessage,
		Dial: func(ctx context.Context, channel jupyterproto.Channel) (net.Conn, error) {
			return stock.Dial(ctx, string(channel))
		},
	})
}

func mustConnect(t *testing.T, stock *testbed.Kernel, onMessage observer) *kernel.Kernel {
	t.Helper()
	k, err := connect(t.Context(), stock, stock.Key, onMessage)
	require.NoError(t, err)
	t.Cleanup(k.Close)
	return k
}

func textOf(msg *jupyterproto.Message) string {
	var stream jupyterproto.Stream
	if msg.Type != "stream" || msg.Decode(&stream) != nil {
		return ""
	}
	return stream.Text
}

// start returns the call, and what it prints, which may be read once it is complete.
func start(t *testing.T, k *kernel.Kernel, id, code string) (*kernel.Call, *strings.Builder) {
	t.Helper()
	request, err := k.NewMessage("execute_request", id, nil, jupyterproto.ExecuteRequest{Code: code, AllowStdin: true})
	require.NoError(t, err)
	var printed strings.Builder
	call, err := k.Start(t.Context(), request, func(msg *jupyterproto.Message) { printed.WriteString(textOf(msg)) })
	require.NoError(t, err)
	t.Cleanup(call.Close)
	return call, &printed
}

func statusOf(t *testing.T, call *kernel.Call) string {
	t.Helper()
	msg, err := call.Wait(t.Context())
	require.NoError(t, err)
	var reply jupyterproto.ExecuteReply
	require.NoError(t, msg.Decode(&reply))
	return reply.Status
}

func TestWithAStockKernel(t *testing.T) {
	stock := testbed.StockKernel(t)

	t.Run("EachCallGetsItsOwnOutputs", func(t *testing.T) {
		k := mustConnect(t, stock, nil)
		first, ofFirst := start(t, k, "first", "print('one'); 1 / 0")
		second, ofSecond := start(t, k, "second", "print('two')")
		assert.Equal(t, []string{"ok", "error"}, []string{statusOf(t, second), statusOf(t, first)})
		assert.Equal(t, []string{"one\n", "two\n"}, []string{ofFirst.String(), ofSecond.String()})

		again, err := k.NewMessage("kernel_info_request", "first", nil, nil)
		require.NoError(t, err)
		_, err = k.Start(t.Context(), again, nil)
		assert.ErrorContains(t, err, "already in flight")
	})

	t.Run("WhatNoCallClaimsGoesToTheObserver", func(t *testing.T) {
		unclaimed := make(chan *jupyterproto.Message, 100)
		k := mustConnect(t, stock, func(_ jupyterproto.Channel, msg *jupyterproto.Message, claimed bool) {
			if !claimed && (msg.Type == "input_request" || msg.Type == "stream") {
				unclaimed <- msg
			}
		})
		answer, err := k.NewMessage("input_reply", "answer", nil, map[string]string{"value": "Ada"})
		require.NoError(t, err)
		require.ErrorContains(t, k.Send(t.Context(), jupyterproto.Stdin, answer), "not open")
		require.NoError(t, k.Open(t.Context(), jupyterproto.Stdin))

		call, printed := start(t, k, "asks", "print(input())")
		require.Equal(t, "input_request", (<-unclaimed).Type)
		call.Close()
		require.NoError(t, k.Send(t.Context(), jupyterproto.Stdin, answer))
		assert.Contains(t, textOf(<-unclaimed), "Ada")
		assert.Empty(t, printed.String())
	})

	t.Run("CloseEndsEveryWait", func(t *testing.T) {
		k := mustConnect(t, stock, nil)
		gate := t.TempDir() // removed as this subtest ends
		call, _ := start(t, k, "held", fmt.Sprintf("import os, time\nwhile os.path.exists(%q): time.sleep(0.01)", gate))
		k.Close()
		_, err := call.Wait(t.Context())
		assert.ErrorIs(t, err, kernel.ErrClosed)
	})

	t.Run("TheWrongKeyNeverConnects", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		failed := make(chan error)
		go func() {
			_, err := connect(ctx, stock, []byte("wrong"), nil)
			failed <- err
		}()
		call, _ := start(t, mustConnect(t, stock, nil), "meanwhile", "1")
		assert.Equal(t, "ok", statusOf(t, call))
		cancel()
		assert.Error(t, <-failed)
	})

	t.Run("DeathEndsEveryWait", func(t *testing.T) {
		k := mustConnect(t, stock, nil)
		call, _ := start(t, k, "dies", "import os; os._exit(1)")
		_, err := call.Wait(t.Context())
		require.Error(t, err)
		<-k.Done()
		assert.NotErrorIs(t, k.Err(), kernel.ErrClosed)
		k.Drain(t.Context())
	})
}
