package guest_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

func TestCommands(t *testing.T) {
	t.Parallel()
	limits := smallLimits
	limits.PIDs = 256
	s := newSandbox(t, limits)

	t.Run("streams, directory, environment and exit code", func(t *testing.T) {
		got := map[bool]string{}
		cmd := guest.Command{Script: `cat; echo "$PWD $X"; printf '\xff' >&2; kill -TERM $$`, Dir: "/tmp", Env: map[string]string{"X": "é"}}
		result, err := s.RunCommand(within(t), cmd, func(stderr bool, data []byte) { got[stderr] += string(data) })
		require.NoError(t, err)
		assert.Equal(t, map[bool]string{false: "/tmp é\n", true: "\xff"}, got)
		assert.Equal(t, guest.CommandResult{ExitCode: 143}, result)
	})

	t.Run("a clean start", func(t *testing.T) {
		// Signals 32 and 33 are libc's own. An engine that make started passes them on as ignored.
		assert.Regexp(t, "^1000 19 SigBlk: 0000000000000000 SigIgn: 0000000[01][08]0000000 0 1 2 3$",
			s.sh(t, `cat /proc/self/oom_score_adj >o; nice >>o; grep -E 'Sig(Blk|Ign)' /proc/self/status >>o; ls /proc/self/fd >>o; xargs <o`))
	})

	t.Run("bad input", func(t *testing.T) {
		for code, cmd := range map[string]guest.Command{
			guest.CodeFileNotFound:   {Dir: "missing"},
			guest.CodeNotDirectory:   {Dir: "/etc/passwd"},
			guest.CodeInvalidRequest: {Env: map[string]string{"A=B": ""}},
			guest.CodeTooLarge:       {Script: strings.Repeat(" ", guest.MaxScript+1)},
		} {
			_, err := s.RunCommand(within(t), cmd, nil)
			requireCode(t, code, err)
		}
		requireCode(t, guest.CodeUnknownCommand, s.CancelCommand(within(t), "none"))
	})

	t.Run("the largest script", func(t *testing.T) {
		const end = "\necho done"
		assert.Equal(t, "done", s.sh(t, strings.Repeat("#", guest.MaxScript-len(end))+end))
	})

	t.Run("a background child neither delays the end nor dies of it", func(t *testing.T) {
		output := s.sh(t, `(until [ -e go ]; do sleep .05; done; seq 99999 && touch wrote) & head -c 3000000 /dev/zero`)
		assert.Len(t, output, 3000000)
		s.sh(t, "touch go; until [ -e wrote ]; do sleep .05; done")
	})

	const family = "(setsid sleep 301 &); sleep 302 & sleep 303"
	t.Run("a timeout kills all", func(t *testing.T) {
		_, result := s.command(t, guest.Command{Script: family, Timeout: 300 * time.Millisecond})
		assert.Equal(t, guest.CommandResult{ExitCode: 137, TimedOut: true}, result)
		assert.Empty(t, s.sleepers(t))
	})

	t.Run("a cancel kills all", func(t *testing.T) {
		var running sync.WaitGroup
		defer running.Wait()
		running.Go(func() {
			result, err := s.RunCommand(within(t), guest.Command{ID: "c", Script: family}, nil)
			assert.NoError(t, err)
			assert.Equal(t, guest.CommandResult{ExitCode: 137, Cancelled: true}, result)
		})
		s.awaitSleepers(t, "301 302 303")
		require.NoError(t, s.CancelCommand(within(t), "c"))
		assert.Empty(t, s.sleepers(t))
	})

	t.Run("they are capped, and a hang-up kills them", func(t *testing.T) {
		ctx, hangUp := context.WithCancel(within(t))
		var started, running sync.WaitGroup
		for range 32 {
			started.Add(1)
			running.Go(func() {
				_, err := s.RunCommand(ctx, guest.Command{Script: "echo; sleep 304"}, func(bool, []byte) { started.Done() })
				assert.ErrorIs(t, err, context.Canceled)
			})
		}
		started.Wait()
		_, err := s.RunCommand(ctx, guest.Command{}, nil)
		requireCode(t, guest.CodeTooManyCommands, err)
		hangUp()
		running.Wait()
		until(t, "a free place", func() bool {
			_, err := s.RunCommand(within(t), guest.Command{}, nil)
			return err == nil
		})
		s.awaitSleepers(t, "")
	})

	t.Run("more proxy connections than the cap all get their turn", func(t *testing.T) {
		assert.Equal(t, "100", s.sh(t, `python3 - <<'END'
import os, socket
port = int(os.environ["HTTP_PROXY"].rpartition(":")[2])
conns = [socket.create_connection(("127.0.0.1", port)) for _ in range(100)]
for n, conn in enumerate(conns):
    conn.sendall(b"%d" % n)
    conn.shutdown(socket.SHUT_WR)
print(sum(conn.makefile().read() == str(n) for n, conn in enumerate(conns)))
END`))
	})
}
