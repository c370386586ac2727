package guest_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const (
	sigKill = 9
	sigTerm = 15
)

func bash(script string) guest.Process { return guest.Process{Argv: []string{"bash", "-c", script}} }

func (s *sandbox) start(t testing.TB, p guest.Process) (*guest.ProcessOutput, guest.Process) {
	t.Helper()
	output, err := s.StartProcess(within(t), p, nil, nil)
	require.NoError(t, err)
	t.Cleanup(output.Close)
	return output, guest.Process{PID: output.PID}
}

func (s *sandbox) follow(t testing.TB, which guest.Process) *guest.ProcessOutput {
	t.Helper()
	output, err := s.FollowProcess(within(t), which)
	require.NoError(t, err)
	t.Cleanup(output.Close)
	return output
}

func wait(t testing.TB, output *guest.ProcessOutput) (string, guest.ProcessEnd) {
	t.Helper()
	var text strings.Builder
	end, err := output.Wait(func(_ bool, data []byte) { text.Write(data) })
	require.NoError(t, err)
	return text.String(), end
}

func (s *sandbox) awaitNoProcesses(t testing.TB) {
	t.Helper()
	until(t, "no processes", func() bool {
		running, err := s.ListProcesses(within(t))
		require.NoError(t, err)
		return len(running) == 0
	})
}

func TestProcesses(t *testing.T) {
	t.Parallel()
	s := newSandbox(t, smallLimits)

	t.Run("arguments arrive as they are, and the pid is the program's", func(t *testing.T) {
		output, _ := s.start(t, guest.Process{Argv: []string{"sh", "-c", `printf '[%s]' $$ "$@"; exit 3`, "sh", "it's", "$HOME", "", "a\nb"}})
		text, end := wait(t, output)
		assert.Equal(t, "["+strconv.Itoa(output.PID)+"][it's][$HOME][][a\nb]", text)
		assert.Equal(t, guest.ProcessEnd{CommandResult: guest.CommandResult{ExitCode: 3}}, end)
	})

	t.Run("a retired pid is passed over, and the program runs once", func(t *testing.T) {
		for _, terminal := range []*guest.TerminalSize{nil, {Columns: 80, Rows: 24}} {
			first, _ := s.start(t, bash("true"))
			wait(t, first)
			var retired []int
			for pid := range 20 {
				retired = append(retired, first.PID+1+pid)
			}
			p := bash("printf %s $$")
			p.Terminal = terminal
			output, err := s.StartProcess(within(t), p, nil, retired)
			require.NoError(t, err)
			t.Cleanup(output.Close)
			text, _ := wait(t, output)
			assert.Equal(t, strconv.Itoa(output.PID), text)
			assert.NotContains(t, retired, output.PID)
		}
	})

	t.Run("what a reader was sent and never passed on is kept, and so is the end", func(t *testing.T) {
		first, which := s.start(t, bash("echo unread; exit 5"))
		s.awaitNoProcesses(t)
		first.Close()
		text, end := wait(t, s.follow(t, which))
		assert.Equal(t, "unread\n", text)
		assert.Equal(t, 5, end.ExitCode)
	})

	t.Run("it outlives the daemon, which gets the output and the end later", func(t *testing.T) {
		p := bash("read line; echo got $line; exit 7")
		p.Stdin, p.Tag = true, "mine"
		_, which := s.start(t, p)
		s.attach(t)
		running, err := s.ListProcesses(within(t))
		require.NoError(t, err)
		p.PID = which.PID
		assert.Equal(t, []guest.Process{p}, running)
		require.NoError(t, s.WriteInput(within(t), guest.Process{Tag: "mine"}, []byte("this\n")))
		assert.Equal(t, guest.Event{Process: which.PID}, s.nextEvent(t))
		text, end := wait(t, s.follow(t, which))
		assert.Equal(t, "got this\n", text)
		assert.Equal(t, 7, end.ExitCode)
		_, err = s.FollowProcess(within(t), which)
		requireCode(t, guest.CodeUnknownCommand, err)
	})

	t.Run("the deadline needs no daemon, and kills all", func(t *testing.T) {
		p := bash("echo; (setsid sleep 311 &); sleep 312") // unread output keeps the end from the first reader
		p.Timeout = 2 * time.Second
		_, which := s.start(t, p)
		s.attach(t)
		s.awaitNoProcesses(t)
		assert.Empty(t, s.sleepers(t))
		_, end := wait(t, s.follow(t, which))
		assert.True(t, end.TimedOut)
	})

	t.Run("it ends when its output does", func(t *testing.T) {
		output, _ := s.start(t, bash("(sleep .2; echo late) &"))
		text, _ := wait(t, output)
		assert.Equal(t, "late\n", text)
	})

	t.Run("what it leaves behind is known, and a signal reaches all of it", func(t *testing.T) {
		output, _ := s.start(t, bash("setsid sleep 313 &>/dev/null &"))
		wait(t, output)
		output, which := s.start(t, bash("sleep 314 & sleep 315"))
		s.awaitSleepers(t, "313 314 315")
		require.NoError(t, s.SignalProcess(within(t), which, sigTerm))
		_, end := wait(t, output)
		assert.Equal(t, guest.ProcessEnd{CommandResult: guest.CommandResult{ExitCode: 143}, Signaled: true}, end)
		s.awaitSleepers(t, "313")
		pids, err := s.ListBackground(within(t))
		require.NoError(t, err)
		require.Len(t, pids, 1)
		s.sh(t, "kill "+strconv.Itoa(pids[0]))
	})

	const flood = 20_000_000
	flooder := bash("read; head -c 20000000 /dev/zero")
	flooder.Stdin = true

	t.Run("a stalled reader holds up nobody, and is told what it missed", func(t *testing.T) {
		stalled, which := s.start(t, flooder)
		reader := s.follow(t, which)
		require.NoError(t, s.CloseInput(within(t), which))
		text, _ := wait(t, reader)
		assert.Len(t, text, flood)
		_, err := stalled.Wait(nil)
		requireCode(t, guest.CodeOverflow, err)
	})

	t.Run("output that nobody reads is bounded, and the loss is counted", func(t *testing.T) {
		_, which := s.start(t, flooder)
		s.attach(t)
		require.NoError(t, s.CloseInput(within(t), which))
		s.awaitNoProcesses(t)
		reader := s.follow(t, which)
		text, _ := wait(t, reader)
		assert.Less(t, len(text), 2<<20)
		assert.EqualValues(t, flood, int64(len(text))+reader.Dropped)
	})

	t.Run("a kill gets past a stalled reader and a blocked write", func(t *testing.T) {
		p := bash("yes")
		p.Stdin = true
		_, which := s.start(t, p)
		ctx, cancel := context.WithTimeout(within(t), 300*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, s.WriteInput(ctx, which, make([]byte, 1<<20)), context.DeadlineExceeded)
		require.NoError(t, s.SignalProcess(within(t), which, sigKill))
		requireCode(t, guest.CodeUnknownCommand, s.SignalProcess(within(t), which, sigKill))
	})

	t.Run("the disk limit applies with no reader", func(t *testing.T) {
		p := bash("read; for ((i = 0; ; i++)); do head -c 8M /dev/zero >fill$i; sleep .02; done")
		p.Stdin = true
		output, which := s.start(t, p)
		output.Close()
		require.NoError(t, s.CloseInput(within(t), which))
		s.awaitNoProcesses(t)
		_, end := wait(t, s.follow(t, which))
		assert.True(t, end.DiskFull)
		_, err := s.MakeDir(within(t), "more")
		requireCode(t, guest.CodeDiskFull, err)
		s.sh(t, "rm fill*")
	})

	t.Run("a kill for memory is named", func(t *testing.T) {
		output, _ := s.start(t, guest.Process{Argv: []string{"python3", "-c", "b'x' * (1 << 30)"}})
		_, end := wait(t, output)
		assert.True(t, end.OOM)
	})

	t.Run("bad input", func(t *testing.T) {
		for code, p := range map[string]guest.Process{
			guest.CodeFileNotFound:   {Argv: []string{"true"}, Dir: "missing", Terminal: &guest.TerminalSize{}},
			guest.CodeInvalidRequest: {Argv: []string{"echo", "\x00"}},
			guest.CodeTooLarge:       bash(strings.Repeat(" ", 128<<10)),
		} {
			_, err := s.StartProcess(within(t), p, nil, nil)
			requireCode(t, code, err)
		}
	})

	t.Run("they are capped", func(t *testing.T) {
		var all []guest.Process
		for range guest.MaxCommands {
			_, which := s.start(t, guest.Process{Argv: []string{"sleep", "316"}})
			all = append(all, which)
		}
		_, err := s.StartProcess(within(t), bash("true"), nil, nil)
		requireCode(t, guest.CodeTooManyCommands, err)
		for _, which := range all {
			require.NoError(t, s.SignalProcess(within(t), which, sigKill))
		}
		assert.Empty(t, s.sleepers(t))
	})

	t.Run("the guest serves them while they use up the pids", func(t *testing.T) {
		_, hog := s.start(t, guest.Process{Argv: []string{"python3", "-c", `import os, time
while True:
    try:
        if os.fork() == 0: os.execlp("sleep", "sleep", "317")
    except OSError:
        open("used-up", "w").close()
        time.sleep(.01)`}})
		until(t, "the pids to be used up", func() bool {
			_, err := s.Stat(within(t), "used-up")
			return err == nil
		})
		var calls errgroup.Group
		for range 40 {
			calls.Go(func() error {
				id, watchErr := s.AddWatcher(within(t), guest.Watch{Path: "/etc", Recursive: true})
				_, treeErr := s.ListTree(within(t), "/usr/share", 2)
				_, listErr := s.ListBackground(within(t))
				return errors.Join(watchErr, treeErr, listErr, s.RemoveWatcher(within(t), id))
			})
		}
		require.NoError(t, calls.Wait())
		require.NoError(t, s.SignalProcess(within(t), hog, sigKill))
		assert.Empty(t, s.sleepers(t))
	})
}
