//go:build linux

package agent

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const (
	// maxUnread is how many ended programs are kept for a reader that has yet to come.
	maxUnread = 16
	// detached is set in the owner of a program, which what it leaves behind keeps.
	detached owner = 1 << 40
)

// program is a [guest.Process]: a command that no stream owns.
type program struct {
	command
	spec   guest.Process
	shell  *child
	input  *programInput
	output *backlog
	end    guest.ProcessEnd // set before ended is closed

	oomKills int64 // the counter before it started
}

// execScript has the shell that every command starts as become argv.
func execScript(argv []string) ([]byte, error) {
	if len(argv) == 0 || argv[0] == "" || strings.ContainsRune(strings.Join(argv, ""), 0) {
		return nil, refuse(guest.CodeInvalidRequest, "a command needs a program, and cannot contain NUL")
	}
	script := []byte("exec --")
	for _, argument := range argv {
		script = append(script, " '"+strings.ReplaceAll(argument, "'", `'\''`)+"'"...)
	}
	return script, nil
}

func (a *agent) startProgram(stream net.Conn, spec guest.Process, env map[string]string, retired []int) (guest.ProcessEnd, error) {
	script, err := execScript(spec.Argv)
	if err != nil {
		return guest.ProcessEnd{}, err
	}
	ctx, stop := context.WithCancelCause(context.Background())
	p := &program{command: command{owner: detached, retired: retired, stop: stop, ended: make(chan struct{})}, spec: spec, output: newBacklog()}
	if err := a.addCommand(&p.command); err != nil {
		return guest.ProcessEnd{}, err
	}
	p.oomKills = a.memory.kills()
	leave := a.fileGate.enter()
	ends, err := openEnds(spec)
	leave()
	if err == nil {
		p.shell, err = a.spawnShell(&p.command, spec.Dir, script, ends.child, env, spec.Env)
		ends.handOver(err == nil)
	}
	if err != nil {
		a.removeCommand(&p.command)
		return guest.ProcessEnd{}, err
	}
	p.spec.PID, p.input = p.shell.pid, ends.input
	at, _ := p.output.join() // before there is any
	a.mu.Lock()
	a.programs = append(a.programs, p)
	a.mu.Unlock()
	go a.superviseProgram(ctx, p, ends.outputs)
	return a.readProgram(stream, p, at, 0)
}

func (a *agent) superviseProgram(ctx context.Context, p *program, outputs map[wire.Kind]*outlet) {
	defer p.stop(nil)
	if p.spec.Timeout > 0 {
		defer time.AfterFunc(p.spec.Timeout, func() { p.stop(errTimedOut) }).Stop()
	}
	var reading sync.WaitGroup
	for kind, from := range outputs {
		reading.Go(func() { forward(p.output, kind, from) })
	}
	over := make(chan struct{})
	go func() {
		reading.Wait()
		<-p.shell.exited
		close(over)
	}()
	result := a.awaitShell(ctx, p.owner, p.shell, over)
	result.DiskFull = result.DiskFull || errors.Is(context.Cause(ctx), errDiskFull) // its shell may have exited well
	for _, from := range outputs {
		from.cut() // a holder may have escaped the kill
	}
	p.output.unbind()
	<-over
	p.input.close()
	p.end = guest.ProcessEnd{CommandResult: result, Signaled: p.shell.status.Signaled()}
	p.end.OOM = a.memory.kills() > p.oomKills && result == guest.CommandResult{ExitCode: 128 + int(unix.SIGKILL)}
	a.removeCommand(&p.command)
	p.output.close()

	a.mu.Lock()
	defer a.mu.Unlock()
	if ended := slices.DeleteFunc(slices.Clone(a.programs), (*program).running); len(ended) > maxUnread {
		a.forgetProgram(ended[0])
	}
	a.notify(guest.Notice{Event: &guest.Event{Process: p.spec.PID}})
}

func (p *program) running() bool { return !isClosed(p.ended) }

// forgetProgram needs a.mu.
func (a *agent) forgetProgram(p *program) {
	a.programs = slices.DeleteFunc(a.programs, func(q *program) bool { return q == p })
}

func (a *agent) followProgram(stream net.Conn, which guest.Process) (guest.ProcessEnd, error) {
	p, err := a.findProgram(which, true)
	if err != nil {
		return guest.ProcessEnd{}, err
	}
	at, dropped := p.output.join()
	return a.readProgram(stream, p, at, dropped)
}

func (a *agent) readProgram(stream net.Conn, p *program, at *bookmark, dropped int64) (guest.ProcessEnd, error) {
	defer p.output.leave(at)
	err := answer(stream, guest.Reply{Process: guest.Process{PID: p.spec.PID, Terminal: p.spec.Terminal}, Dropped: dropped}, nil)
	if err == nil {
		err = p.output.send(at, stream)
	}
	if err != nil {
		return guest.ProcessEnd{}, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.forgetProgram(p)
	return p.end, nil
}

// findProgram picks the newest, since pids and tags can be used again.
func (a *agent) findProgram(which guest.Process, orEnded bool) (*program, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range slices.Backward(a.programs) {
		named := p.spec.PID == which.PID || which.PID == 0 && which.Tag != "" && p.spec.Tag == which.Tag
		if named && (orEnded || p.running()) {
			return p, nil
		}
	}
	if which.Tag != "" {
		return nil, refuse(guest.CodeUnknownCommand, "no command with the tag %.100q is running", which.Tag)
	}
	return nil, refuse(guest.CodeUnknownCommand, "no command with the pid %d is running", which.PID)
}

// listPrograms sends each in a reply of its own, as together they may not fit in one.
func (a *agent) listPrograms(stream net.Conn) error {
	a.mu.Lock()
	programs := slices.Clone(a.programs)
	a.mu.Unlock()
	untilHangUp(stream)
	for _, p := range programs {
		if !p.running() {
			continue
		}
		if err := answer(stream, guest.Reply{Process: p.spec, More: true}, nil); err != nil {
			return err
		}
	}
	return nil
}

func listBackground() (pids []int) {
	t := scan()
	for _, p := range t.living(func(p process) bool { return t.ownerOf(p)&detached != 0 }) {
		pids = append(pids, p.pid)
	}
	slices.Sort(pids)
	return pids[:min(len(pids), wire.MaxList)]
}

// controlProgram serves the operations on a running program.
func (a *agent) controlProgram(stream net.Conn, req guest.Request) error {
	var data []byte
	if req.Op == guest.OpWriteInput {
		var err error
		if _, data, err = wire.Read(stream, nil, guest.MaxScript); err != nil {
			return err
		}
	}
	p, err := a.findProgram(req.Process, false)
	if err != nil {
		return err
	}
	switch req.Op {
	case guest.OpWriteInput:
		return p.input.write(untilHangUp(stream), data)
	case guest.OpCloseInput:
		return p.input.end()
	case guest.OpResizeTerminal:
		return p.input.resize(req.Process.Terminal)
	default:
		p.signal(unix.Signal(req.Signal))
		return nil
	}
}

func (p *program) signal(sig unix.Signal) {
	if sig == unix.SIGKILL {
		p.stop(nil)
		<-p.ended
		return
	}
	t := scan()
	members := t.living(func(q process) bool { return t.ownerOf(q) == p.owner })
	// Parents come first, or a shell could see its child die and exit before its own trap had run.
	depth := func(q process) int { return len(slices.Collect(t.lineage(q))) }
	slices.SortFunc(members, func(a, b process) int { return depth(a) - depth(b) })
	for _, member := range members {
		member.signal(sig)
	}
}
