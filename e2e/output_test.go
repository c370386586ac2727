package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestTextOfACell(t *testing.T) {
	t.Parallel()
	s := plantState(harness.Shared(t).Session(t))
	for _, c := range []struct{ name, language, code, text string }{
		{"OutputAndValue", "", "print('hi'); 6 * 7", "STDOUT:\nhi\n\nRETURN VALUE:\n42"},
		{"Zero", "", "0", "RETURN VALUE:\n0"},
		{"EmptyString", "", `""`, "RETURN VALUE:\n''"},
		{"NoOutput", "", "y = 1", saysNoOutput},
		{"NoCode", "", "", saysNoOutput},
		{"WarningIsNoFailure", "", `import logging; logging.warning("heads up"); 12`, "STDERR:\nWARNING:root:heads up\n\nRETURN VALUE:\n12"},
		{"SubprocessOutputInOrder", "", `import subprocess; print("one"); subprocess.run(["echo", "two"]); print("three")`, "STDOUT:\none\ntwo\nthree"},
		{"AsyncioRun", "", `import asyncio; asyncio.run(asyncio.sleep(0, "hi"))`, "RETURN VALUE:\n'hi'"},
		{"TopLevelAwait", "", `import asyncio; await asyncio.sleep(0, "hi")`, "RETURN VALUE:\n'hi'"},
		{"InvalidBytes", "", `import os; _ = os.write(1, b"ok\x80\x00end")`, "STDOUT:\nok\ufffdend"},
		{"LoneSurrogate", "", `print("L\udc9fR")`, "STDOUT:\nL\ufffdR"},
		{"ShellEscape", "", "!echo hi", "STDOUT:\nhi"},
		{"Bash", "BASH", "echo out; echo err >&2", "STDOUT:\nout\n\nSTDERR:\nerr"},
		{"BashBackgroundJobIsNotAwaited", "sh", "sleep 3000 & echo launched", "STDOUT:\nlaunched"},
		{"CRLF", "py", "if True:\r\n    x = '''a\r\nb'''\r\nx\r\n", "RETURN VALUE:\n'a\\nb'"},
		{"ByteOrderMark", "", "\ufeff1 + 1", "RETURN VALUE:\n2"},
		{"Indented", "", "    if True:\n        x = 3\n\n    x", "RETURN VALUE:\n3"},
		{"Fenced", "", "```python\nx = 4\nx\n```\n", "RETURN VALUE:\n4"},
		{"AllAtOnce", "Python", "\ufeff  ```py\r\n  x = 5\r\n  x\r\n  ```\r\n", "RETURN VALUE:\n5"},
		{"FenceInAString", "", "x = '''\n```\n'''\nlen(x)", "RETURN VALUE:\n5"},
		{"BashAllAtOnce", "shell", "\ufeff```bash\r\n  cat <<END\r\n  a\r\n  END\r\n```", "STDOUT:\na"},
	} {
		inOrder(t, s, c.name, func(t *testing.T, s *harness.Session) {
			reply := s.OK(c.code, harness.JSON{"language": c.language}, noTimeout)
			assert.Equal(t, c.text, reply.Text)
			assert.False(t, reply.Truncated)
			assertUntouched(s)
		})
	}
}

func TestFailuresKeepTheState(t *testing.T) {
	t.Parallel()
	s := plantState(harness.Shared(t).Session(t))
	for _, c := range []struct{ name, language, code, status, text string }{
		{"Input", "", "input()", "error", `^ERROR: EOFError: `},
		{"Getpass", "", "import getpass; getpass.getpass()", "error", `^ERROR: EOFError: `},
		{"Breakpoint", "", "breakpoint()", "error", `^ERROR: \w+: .*(breakpoint|debugger)`},
		{"Cat", "", "!cat", "ok", "^" + saysNoOutput + "$"},
		{"BashRead", "bash", "read x", "error", `^ERROR: .*exit code 1\.?$`},
		{"BashExitCode", "bash", "echo so far; exit 3", "error", `^STDOUT:\nso far\n\nERROR: .*exit code 3\.?$`},
		{"Exit", "", `print("before"); exit(); print("after")`, "ok", `^STDOUT:\nbefore$`},
		{"SystemExit", "", "raise SystemExit(3)", "error", `^ERROR: SystemExit: exit code 3\n`},
		{"SurrogateInAnError", "", "raise OSError('L' + chr(0xD912) + 'R')", "error", `^ERROR: OSError: L\x{fffd}R\n`},
		{"SyntaxError", "", "1 +", "error", `^ERROR: SyntaxError: `},
		{"ExceptionGroup", "", "raise ExceptionGroup('both', [KeyError('a'), ValueError('b')])", "error", `(?s)^ERROR: ExceptionGroup: both.*KeyError.*ValueError`},
		{
			"ProgressBar", "", `for i in range(101): print(f"\r\x1b[32m{i}%\x1b[0m", end="", flush=True)` + "\nint('ten')", "error",
			`^STDOUT:\n100%\n\nERROR: ValueError: invalid literal for int\(\) with base 10: 'ten'\n<cell \d+>:2: int\('ten'\)$`,
		},
	} {
		inOrder(t, s, c.name, func(t *testing.T, s *harness.Session) {
			reply := s.Run(c.code, harness.JSON{"language": c.language}, noTimeout)
			assert.Equal(t, c.status, reply.Status)
			assert.Regexp(t, c.text, reply.Text)
			assertUntouched(s)
		})
	}
}

func TestLongOutput(t *testing.T) {
	t.Parallel()
	s := plantState(harness.Shared(t).Session(t))
	inOrder(t, s, "KeepsItsStartItsEndAndTheError", func(t *testing.T, s *harness.Session) {
		response := s.BeginRun(`print("€" * 200_000); print("total=41"); raise KeyError("col")`).Wait()
		assert.True(t, utf8.Valid(response.Body))
		reply := response.Reply()
		assert.True(t, reply.Truncated)
		assert.LessOrEqual(t, utf8.RuneCountInString(reply.Text), 10_000)
		parts := regexp.MustCompile(`(?s)^STDOUT:\n(€+)\n\[\.\.\. (\d+) characters omitted[^/]*(/\S+) \.\.\.\]\n(€*)\ntotal=41\n\nERROR: KeyError: 'col'\n.*\n\n(.*)$`).FindStringSubmatch(reply.Text)
		require.NotNil(t, parts, reply.Text)
		assert.Equal(t, strconv.Itoa(200_000-utf8.RuneCountInString(parts[1]+parts[4])), parts[2])
		assert.Equal(t, saysTruncated, parts[5])
		assert.Equal(t, strings.Repeat("€", 200_000)+"\ntotal=41", strings.TrimSpace(s.Download(parts[3])))
	})
	inOrder(t, s, "IsWholeWithARaisedBudget", func(t *testing.T, s *harness.Session) {
		var want strings.Builder
		for i := range 8000 {
			fmt.Fprintln(&want, i)
		}
		reply := s.OK("for i in range(8000): print(i, flush=True)", harness.JSON{"max_output_chars": 100_000}, noTimeout)
		assert.Equal(t, "STDOUT:\n"+strings.TrimSpace(want.String()), reply.Text)
		assert.False(t, reply.Truncated)
	})
	inOrder(t, s, "OfASubprocessIsWhole", func(t *testing.T, s *harness.Session) {
		reply := s.OK("import os; _ = os.system('yes € | head -30000')")
		assert.Equal(t, strings.Repeat("€\n", 30_000), reply.Stdout)
	})
	inOrder(t, s, "InOneFrameTooLargeToReadKeepsTheVariables", func(t *testing.T, s *harness.Session) {
		reply := s.Run(`print("before", flush=True)
get_ipython().kernel.iopub_socket.send_multipart([b"x" * (80 << 20)])
"after"`, noTimeout)
		assert.Equal(t, "kept", reply.State, reply.Text)
		assert.Equal(t, "ok", reply.Status, reply.Text)
		assert.Equal(t, "'after'", reply.Result)
	})
	assertUntouched(s)
}

func TestRichOutputIsOneLineOfText(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Session(t)
	reply := s.OK("import matplotlib.pyplot as plt; plt.plot([2, 9, 4]); plt.show()", noTimeout)
	parts := regexp.MustCompile(`^DISPLAY:\n.*image/png.*saved to (/\S+\.png)\]?$`).FindStringSubmatch(reply.Text)
	require.NotNil(t, parts, reply.Text)
	require.Len(t, reply.Displays, 1)
	assert.Equal(t, reply.Displays[0].Data["image/png"], s.Command("cat "+parts[1], harness.JSON{"encoding": "base64"}).Stdout)
	assert.Regexp(t, "^iVBORw0KGgo", reply.Displays[0].Data["image/png"])

	reply = s.OK(`from IPython.display import HTML; display(HTML("<p>" + "h" * 3_000_000))`)
	assert.Regexp(t, `^DISPLAY:\n.*text/html.{1,150}$`, reply.Text)
	require.Len(t, reply.Displays, 1)
	assert.Equal(t, "<p>"+strings.Repeat("h", 3_000_000), reply.Displays[0].Data["text/html"])
}

func TestEachOfManyCallsGetsItsOwnWholeReply(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Session(t)
	s.OK("import matplotlib.pyplot as plt", noTimeout)
	cells := []struct{ code, text string }{
		{"pass", "^" + saysNoOutput + "$"},
		{"print(1)", "^STDOUT:\n1$"},
		{"[][0]", "^ERROR: IndexError: list index out of range\n.*$"},
		{"plt.figure(figsize=(1, 1), dpi=20).add_axes((0, 0, 1, 1), xticks=[], yticks=[]).plot([2, 9, 4]); plt.show()", "^DISPLAY:\n.*image/png.*$"},
	}
	for i := range 300 {
		cell := cells[i%len(cells)]
		require.Regexp(t, cell.text, s.Run(cell.code).Text, "call %d", i)
	}
}

func TestOutputBetweenCellsComesWithTheNext(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Session(t)
	printBetweenCells := func(t *testing.T, s *harness.Session, stream string) {
		first := s.OK(`import io, os, sys, threading, time
sys.stdout = ` + stream + `
def late():
    while not os.path.exists("go"): time.sleep(0.02)
    print("late")
    os.rename("go", "printed")
if os.path.exists("printed"): os.remove("printed")
threading.Thread(target=late).start()`)
		assert.Equal(t, saysNoOutput, first.Text)
		s.Upload("go", "")
		s.AwaitFile("printed")
	}
	// The wrapper holds its text until the next cell has been sent, as a slow machine does with any.
	const held = "io.TextIOWrapper(sys.stdout.buffer)"
	for name, stream := range map[string]string{"Sent": "sys.__stdout__", "Held": held} {
		inOrder(t, s, name, func(t *testing.T, s *harness.Session) {
			printBetweenCells(t, s, stream)
			assert.Equal(t, "STDOUT:\nlate\nown\n\nRETURN VALUE:\n1", s.OK("print('own'); 1").Text)
			assert.Equal(t, "RETURN VALUE:\n2", s.OK("2").Text)
		})
	}
	inOrder(t, s, "PastAnObserver", func(t *testing.T, s *harness.Session) {
		printBetweenCells(t, s, held)
		assert.Equal(t, "RETURN VALUE:\n1", s.OK("1", harness.JSON{"observe": true}).Text)
		assert.Equal(t, "STDOUT:\nlate\n\nRETURN VALUE:\n2", s.OK("2").Text)
	})
}

func TestReplyAsTextOrEvents(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Session(t)
	inOrder(t, s, "Text", func(t *testing.T, s *harness.Session) {
		s.Accept = "text/plain"
		response := s.BeginRun("print('<b>é'); 1").Wait().Want(200)
		assert.Equal(t, "text/plain; charset=utf-8", response.Header.Get("Content-Type"))
		assert.Equal(t, "STDOUT:\n<b>é\n\nRETURN VALUE:\n1", string(response.Body))
	})
	inOrder(t, s, "EventsComeWhileTheCellRuns", func(t *testing.T, s *harness.Session) {
		stream := s.Stream("POST", s.Path("/execute"), harness.JSON{"timeout": 3600, "code": `import os, sys, time
print("one\n\ndata: two")
while not os.path.exists("go"): time.sleep(0.02)
print("warned", file=sys.stderr, flush=True)
display({"text/plain": "shown"}, raw=True)
3`})
		stream.ExpectText("stdout", "one\n\ndata: two\n")
		s.Upload("go", "")
		stream.ExpectText("stderr", "warned\n")
		var display struct{ Data map[string]string }
		stream.Expect("display", &display)
		assert.Equal(t, map[string]string{"text/plain": "shown"}, display.Data)
		var reply harness.Reply
		stream.Expect("reply", &reply)
		assert.Equal(t, "STDOUT:\none\n\ndata: two\n\nSTDERR:\nwarned\n\nDISPLAY:\nshown\n\nRETURN VALUE:\n3", reply.Text)
	})
	inOrder(t, s, "LeavingTheStreamInterrupts", func(t *testing.T, s *harness.Session) {
		stream := s.Stream("POST", s.Path("/execute"), harness.JSON{"timeout": 3600, "code": "print('begun'); " + sleepForever})
		stream.ExpectText("stdout", "begun\n")
		stream.HangUp()
		assert.Equal(t, "RETURN VALUE:\n5", s.Run("2 + 3").Text)
	})
}
