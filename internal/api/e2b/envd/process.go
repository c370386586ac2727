package envd

import (
	"context"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// selector names a process.
type selector struct {
	PID uint32 `json:"pid"`
	Tag string `json:"tag"`
}

func (s selector) process() guest.Process { return guest.Process{PID: int(s.PID), Tag: s.Tag} }

type processRequest struct {
	Process selector `json:"process"`
}

type processConfig struct {
	Command string            `json:"cmd"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"envs"`
	Dir     string            `json:"cwd"`
}

type terminal struct {
	Size struct {
		Columns uint16 `json:"cols"`
		Rows    uint16 `json:"rows"`
	} `json:"size"`
}

type processInfo struct {
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
	Config processConfig `json:"config"`
}

type processList struct {
	Processes []processInfo `json:"processes"`
}

func listProcesses(ctx context.Context, h *session.Handle, _ *empty) (list processList, err error) {
	running, err := h.ListProcesses(ctx)
	for _, p := range running {
		config := processConfig{Env: p.Env, Dir: p.Dir}
		if len(p.Argv) > 0 {
			config.Command, config.Args = p.Argv[0], p.Argv[1:]
		}
		list.Processes = append(list.Processes, processInfo{PID: p.PID, Tag: p.Tag, Config: config})
	}
	return list, err
}

type signalRequest struct {
	Process selector       `json:"process"`
	Signal  jsontext.Value `json:"signal"` // an enum is sent by name or by number
}

var signals = map[string]int{`"SIGNAL_SIGKILL"`: 9, "9": 9, `"SIGNAL_SIGTERM"`: 15, "15": 15}

func sendSignal(ctx context.Context, h *session.Handle, request *signalRequest) (empty, error) {
	signal, known := signals[string(request.Signal)]
	if !known {
		return empty{}, invalidArgument.errorf("The signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM.")
	}
	return empty{}, h.SignalProcess(ctx, request.Process.process(), signal)
}

type resizeRequest struct {
	Process  selector  `json:"process"`
	Terminal *terminal `json:"pty"`
}

func resize(ctx context.Context, h *session.Handle, request *resizeRequest) (empty, error) {
	if request.Terminal == nil {
		return empty{}, invalidArgument.errorf("The terminal's new size is missing.")
	}
	return empty{}, h.ResizeTerminal(ctx, request.Process.process(), guest.TerminalSize(request.Terminal.Size))
}

// input has one of its fields. A process has one way in, which takes either.
type input struct {
	Stdin    []byte `json:"stdin"`
	Terminal []byte `json:"pty"`
}

func (in input) bytes() []byte { return append(in.Stdin, in.Terminal...) }

type inputRequest struct {
	Process selector `json:"process"`
	Input   input    `json:"input"`
}

func sendInput(ctx context.Context, h *session.Handle, request *inputRequest) (empty, error) {
	return empty{}, h.WriteInput(ctx, request.Process.process(), request.Input.bytes())
}

func closeStdin(ctx context.Context, h *session.Handle, request *processRequest) (empty, error) {
	return empty{}, h.CloseInput(ctx, request.Process.process())
}

// inputEvent has one of its fields.
type inputEvent struct {
	Start *processRequest `json:"start"`
	Data  *struct {
		Input input `json:"input"`
	} `json:"data"`
	KeepAlive *empty `json:"keepalive"`
}

func streamInput(ctx context.Context, h *session.Handle, call *stream) error {
	var which *selector
	for {
		var event inputEvent
		err := call.receive(&event)
		switch {
		case errors.Is(err, io.EOF):
			call.send(empty{})
			return nil
		case err != nil, event.KeepAlive != nil:
		case event.Start != nil:
			which = &event.Start.Process
			err = h.WriteInput(ctx, which.process(), nil) // so that a wrong pid is refused at once
		case event.Data != nil && which != nil:
			err = h.WriteInput(ctx, which.process(), event.Data.Input.bytes())
		default:
			err = invalidArgument.errorf("A stream of input must name its process, and then send data.")
		}
		if err != nil {
			return err
		}
	}
}
