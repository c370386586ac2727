package envd

import (
	"context"
	"errors"
	"strconv"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

type startRequest struct {
	Process  processConfig `json:"process"`
	Terminal *terminal     `json:"pty"`
	Tag      string        `json:"tag"`
	Stdin    *bool         `json:"stdin"` // SDKs that do not send it expect a pipe
}

func (request *startRequest) process(limits *api.Limits) (guest.Process, error) {
	config := request.Process
	for _, argument := range config.Args {
		if int64(len(argument)) > limits.CodeBytes {
			return guest.Process{}, api.TooLarge("The command", limits.CodeBytes)
		}
	}
	process := guest.Process{
		Argv: append([]string{config.Command}, config.Args...), Env: config.Env, Dir: resolve(config.Dir),
		Tag: request.Tag, Stdin: request.Stdin == nil || *request.Stdin,
	}
	if request.Terminal != nil {
		process.Terminal = new(guest.TerminalSize(request.Terminal.Size))
	}
	return process, nil
}

// start gives the call's timeout to the process, which keeps it after a hang-up.
func (s service) start(ctx context.Context, h *session.Handle, request *startRequest, call *stream) error {
	process, err := request.process(&s.Limits)
	if err != nil {
		return err
	}
	if process.Timeout, err = timeoutOf(call.r); err != nil {
		return err
	}
	if s.Closing().Err() != nil {
		return session.ErrDraining // before it has begun, so that trying again is safe
	}
	err = s.sendOutput(call, func(reader session.ProcessReader) (guest.ProcessEnd, error) {
		return h.StartProcess(ctx, process, reader)
	})
	if guest.HasCode(err, guest.CodeFileNotFound) {
		return invalidArgument.errorf("cwd does not exist: %s", err)
	}
	return err
}

func (s service) reconnect(ctx context.Context, h *session.Handle, request *processRequest, call *stream) error {
	return s.sendOutput(call, func(reader session.ProcessReader) (guest.ProcessEnd, error) {
		return h.FollowProcess(ctx, request.Process.process(), reader)
	})
}

func processEvent(kind string, event any) any {
	return map[string]any{"event": map[string]any{kind: event}}
}

// output sends a process's events.
type output struct {
	call     *stream
	pid      int
	terminal bool
	midLine  bool // where notices go
}

func (s service) sendOutput(call *stream, read func(session.ProcessReader) (guest.ProcessEnd, error)) error {
	out := &output{call: call}
	stop := call.keepAlive(processEvent("keepalive", empty{}))
	end, err := read(session.ProcessReader{OnStart: out.start, OnOutput: out.data, OnNotice: out.notice})
	stop()
	switch {
	case err == nil && end.TimedOut:
		return timedOut.errorf("The command was killed at the end of its timeout")
	case err == nil:
		call.send(processEvent("end", endOf(end)))
		return nil
	case !call.hasBegun():
		return err
	case errors.Is(err, session.ErrHibernated):
		return paused("the command")
	case s.cutOff(err):
		return aborted.errorf("kernelboxd is restarting, or lost its connection to the sandbox. The command may still run: connect to pid %d again.", out.pid)
	}
	return err
}

func (o *output) start(pid int, terminal bool) {
	o.pid, o.terminal = pid, terminal
	o.call.send(processEvent("start", map[string]int{"pid": pid}))
}

func (o *output) data(stderr bool, data []byte) {
	name := "stdout"
	switch {
	case o.terminal:
		name = "pty"
	case stderr:
		name = "stderr"
	}
	if name != "stdout" && len(data) > 0 {
		o.midLine = data[len(data)-1] != '\n'
	}
	o.call.send(processEvent("data", map[string][]byte{name: data}))
}

// notice adds a line to stderr, which is the only text of ours that every SDK passes on.
func (o *output) notice(text string) {
	newline := "\n"
	if o.terminal {
		newline = "\r\n"
	}
	line := "NOTICE: " + text + newline
	if o.midLine {
		line = newline + line
	}
	o.data(true, []byte(line))
}

type endEvent struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

// signalNames are Linux's, which package syscall does not have on every system.
var signalNames = map[int]string{1: "hangup", 2: "interrupt", 3: "quit", 6: "aborted", 9: "killed", 11: "segmentation fault", 13: "broken pipe", 15: "terminated"}

// endOf follows E2B, where a signal gives the exit code -1.
func endOf(end guest.ProcessEnd) endEvent {
	event := endEvent{ExitCode: end.ExitCode, Exited: true, Status: "exit status " + strconv.Itoa(end.ExitCode)}
	switch signal := end.ExitCode - 128; {
	case end.Signaled && signalNames[signal] != "":
		event = endEvent{ExitCode: -1, Status: "signal: " + signalNames[signal]}
	case end.Signaled:
		event = endEvent{ExitCode: -1, Status: "signal: " + strconv.Itoa(signal)}
	case end.DiskFull && end.ExitCode == 0: // its shell had exited, and the rest was killed
		event = endEvent{ExitCode: -1, Status: "signal: killed"}
	}
	if event.ExitCode != 0 {
		event.Error = event.Status
	}
	return event
}
