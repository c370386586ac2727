package rest

import (
	"net/http"
	"strings"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

func (h handlers) commandRoutes() []route {
	return []route{{
		id: "runCommand", method: http.MethodPost, path: "/v1/sessions/{id}/commands", handler: h.inSession(h.runCommand),
		summary: "Run a shell command beside the kernel",
		body:    commandRequest{}, reply: commandReply{}, alsoProduces: []string{eventStreamType},
	}, {
		id: "cancelCommand", method: http.MethodDelete, path: "/v1/sessions/{id}/commands/{command_id}", handler: h.inSession(cancelCommand), urgent: true,
		summary: "Kill a running command and all that it started",
	}}
}

type commandRequest struct {
	Command   *string           `json:"command" nullable:"false" doc:"A bash script."`
	Timeout   *float64          `json:"timeout,omitempty"`
	Cwd       string            `json:"cwd,omitempty" doc:"The default is /workspace."`
	Env       map[string]string `json:"env,omitempty" doc:"Added to the session's."`
	Encoding  string            `json:"encoding,omitempty" doc:"Of the output: utf-8 (the default; invalid bytes are replaced) or base64."`
	CommandID string            `json:"command_id,omitempty" doc:"A name to cancel it by."`
	Observe   bool              `json:"observe,omitempty" doc:"The output is not for the model, so a notice stays pending."`
	Step      *session.Step     `json:"step,omitempty"`
	Session   sessionRequest    `json:"session,omitzero" required:"false"`
}

type commandReply struct {
	ExitCode   int    `json:"exit_code" doc:"128+n after signal n."`
	Output     string `json:"output" doc:"Both streams, in the order that they were read."`
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	Truncated  bool   `json:"truncated" doc:"Output past the limit was dropped; the command went on."`
	TimedOut   bool   `json:"timed_out"`
	Cancelled  bool   `json:"cancelled"`
	DiskFull   bool   `json:"disk_full" doc:"It was killed for writing past the disk limit."`
	Notice     string `json:"notice,omitempty" doc:"Tells of refused hosts and, once, of files that were lost or went back to a checkpoint."`
	DurationMS int64  `json:"duration_ms"`
}

func (c *commandRequest) command(limits *api.Limits) (guest.Command, error) {
	limit := min(limits.CodeBytes, guest.MaxScript)
	switch {
	case c.Command == nil:
		return guest.Command{}, api.Invalid(`command is required, as in {"command": "ls"}.`)
	case int64(len(*c.Command)) > limit:
		return guest.Command{}, api.TooLarge("command", limit)
	case strings.Contains(*c.Command, "\x00"):
		return guest.Command{}, api.Invalid("command must not hold NUL, which bash cannot read.")
	case len(c.CommandID) > guest.MaxID:
		return guest.Command{}, api.TooLarge("command_id", guest.MaxID)
	case c.Encoding != "" && c.Encoding != "utf-8" && c.Encoding != "base64":
		return guest.Command{}, api.Invalid(`encoding must be "utf-8" or "base64", not %.32q.`, c.Encoding)
	}
	if err := checkPath("cwd", c.Cwd); err != nil {
		return guest.Command{}, err
	}
	timeout, err := limits.CallTimeout(c.Timeout)
	return guest.Command{ID: c.CommandID, Script: *c.Command, Dir: c.Cwd, Env: c.Env, Timeout: timeout}, err
}

func (h handlers) runCommand(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	var body commandRequest
	if err := api.ReadJSON(w, r, h.codeBodyLimit(), &body); err != nil {
		return err
	}
	command, err := body.command(&h.Limits)
	if err != nil {
		return err
	}
	options, err := body.Session.options()
	if err != nil {
		return err
	}
	output := &commandOutput{room: h.Limits.CommandOutputBytes, base64: body.Encoding == "base64"}
	run := func() (commandReply, error) {
		start := time.Now()
		result, err := handle.RunCommand(r.Context(), session.Command{
			Command: command, Observe: body.Observe, Step: body.Step, Session: options, OnOutput: output.add,
		})
		reply := output.finish()
		reply.ExitCode, reply.DurationMS = result.ExitCode, time.Since(start).Milliseconds()
		reply.TimedOut, reply.Cancelled, reply.DiskFull = result.TimedOut, result.Cancelled, result.DiskFull
		reply.Notice = result.Notice
		return reply, err
	}
	if api.Accepts(r, eventStreamType) {
		progress := api.NewProgress(w)
		output.onText = func(stream, text string) { progress.Offer(stream, textEvent{text}) }
		reply, err := run()
		return h.EndProgress(r, progress, reply, err)
	}
	reply, err := run()
	if err != nil {
		return err
	}
	return api.WriteJSON(w, reply)
}

func cancelCommand(w http.ResponseWriter, r *http.Request, handle *session.Handle) error {
	return noContent(w, handle.CancelCommand(r.Context(), r.PathValue("command_id")))
}
