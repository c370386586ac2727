package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestCommands(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Session(t)
	running, release := plantState(s).Hold("", "'undisturbed'", noTimeout) // all run beside a busy kernel

	for _, c := range []struct {
		name, script string
		fields       harness.JSON
		want         harness.Command
	}{
		{"ExitCode", "echo bad >&2; exit 3", nil, harness.Command{ExitCode: 3, Output: "bad\n", Stderr: "bad\n"}},
		{"Signal", "kill -9 $$", nil, harness.Command{ExitCode: 137}},
		{"NoInput", "cat", nil, harness.Command{}},
		{"RawOutput", `printf 'a\r\033[1mb\0'`, nil, printed("a\r\x1b[1mb\x00")},
		{"InvalidUTF8", `printf 'a\xffb'`, nil, printed("a\ufffdb")},
		{"Base64", `printf 'a\xffb'`, harness.JSON{"encoding": "base64"}, printed("Yf9i")},
		{"Workspace", "pwd", nil, printed("/workspace\n")},
		{"CwdAndEnv", `echo "$PWD $A"`, harness.JSON{"cwd": "/tmp", "env": harness.JSON{"A": "é $b"}}, printed("/tmp é $b\n")},
		{"BackgroundJob", "sleep 3001 & echo launched", noTimeout, printed("launched\n")},
	} {
		inOrder(t, s, c.name, func(t *testing.T, s *harness.Session) { assert.Equal(t, c.want, s.Command(c.script, c.fields)) })
	}
	inOrder(t, s, "MissingCwd", func(_ *testing.T, s *harness.Session) {
		s.BeginCommand("pwd", harness.JSON{"cwd": "missing"}).Wait().Problem(http.StatusNotFound, "file_not_found")
	})
	inOrder(t, s, "SeveralAtOnce", func(t *testing.T, s *harness.Session) {
		calls := make([]*harness.Call, 5)
		for i := range calls { // none ends until all have begun
			calls[i] = s.BeginCommand(fmt.Sprintf("touch here%d; until [ $(ls here* | wc -l) = 5 ]; do sleep 0.1; done; printf %[1]d", i), noTimeout)
		}
		for i, call := range calls {
			assert.Equal(t, printed(strconv.Itoa(i)), harness.Decode[harness.Command](call.Wait()))
		}
	})
	inOrder(t, s, "TimeoutEndsTheGroup", func(t *testing.T, s *harness.Session) {
		result, _ := onceStuck(s, func(timeout harness.JSON) harness.Command {
			return s.Command("trap '' TERM INT; echo begun; >"+stuckFile+"; sleep 3002 & sleep 3002 | cat", timeout)
		})
		assert.Equal(t, harness.Command{ExitCode: 137, Output: "begun\n", Stdout: "begun\n", TimedOut: true}, result)
		awaitSleepers(s, "3002", "0")
	})
	inOrder(t, s, "OutputPastTheLimit", func(t *testing.T, s *harness.Session) {
		result := s.Command("yes | head -c 9M; exit 4", noTimeout)
		assert.Equal(t, []any{4, true, 8 << 20, 4 << 20}, []any{result.ExitCode, result.Truncated, len(result.Output), strings.Count(result.Stdout, "y\n")})
	})
	inOrder(t, s, "StreamAndCancel", func(t *testing.T, s *harness.Session) {
		script := "echo one; until [ -e go ]; do sleep 0.1; done; echo two >&2; sleep 3003 & sleep 3003"
		stream := s.Stream(http.MethodPost, s.Path("/commands"), harness.JSON{"command": script, "command_id": "c 1", "timeout": 3600})
		stream.ExpectText("stdout", "one\n")
		s.Upload("go", "")
		stream.ExpectText("stderr", "two\n")
		awaitSleepers(s, "3003", "2")
		s.Do(http.MethodDelete, s.Path("/commands/c%201"), nil).Want(http.StatusNoContent)
		var result harness.Command
		stream.Expect("reply", &result)
		assert.Equal(t, harness.Command{ExitCode: 137, Output: "one\ntwo\n", Stdout: "one\n", Stderr: "two\n", Cancelled: true}, result)
		awaitSleepers(s, "3003", "0")
	})
	inOrder(t, s, "HangUpCancels", func(_ *testing.T, s *harness.Session) {
		call := s.BeginCommand("sleep 3004 & sleep 3004", noTimeout)
		awaitSleepers(s, "3004", "2")
		call.HangUp()
		awaitSleepers(s, "3004", "0")
	})
	release()
	assert.Equal(t, "RETURN VALUE:\n'undisturbed'", running.Wait().Reply().Text)

	inOrder(t, s, "OutlastsAStoppedCellAndARestart", func(t *testing.T, s *harness.Session) {
		cell, _ := s.Hold("", "")
		call := s.BeginCommand("touch waiting; until [ -e end ]; do sleep 0.1; done; printf alive", noTimeout)
		s.AwaitFile("waiting")
		assert.True(t, interruptCall(s, ""))
		assert.Equal(t, "interrupted", cell.Wait().Reply().Status)
		s.Post("/restart", nil).Want(http.StatusOK)
		s.Upload("end", "")
		assert.Equal(t, printed("alive"), harness.Decode[harness.Command](call.Wait()))
	})
}

func printed(text string) harness.Command { return harness.Command{Output: text, Stdout: text} }
