//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const maxNotices = 512

// session is one daemon's attachment.
type session struct {
	conn    *wire.Cork
	relay   process
	notices chan guest.Notice
	egress  chan *proxyConn // waiting for the daemon's stream; nil if it takes none
	ended   chan struct{}
}

func newSession(conn io.ReadWriteCloser, relay process, egress bool) *session {
	s := &session{conn: wire.NewCork(conn), relay: relay, notices: make(chan guest.Notice, maxNotices), ended: make(chan struct{})}
	if egress {
		s.egress = make(chan *proxyConn, guest.MaxEgress)
	}
	return s
}

func (a *agent) serveSession(s *session) {
	if mux, err := wire.Server(s.conn); err == nil {
		for {
			stream, err := mux.Accept()
			if err != nil {
				break
			}
			go a.serveStream(s, stream)
		}
		_ = mux.Close()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.session == s {
		a.session = nil
	}
	close(s.ended)
	s.dropEgress()
}

// notify needs a.mu. A daemon that falls behind loses its connection rather
// than an event, so that it knows to ask.
func (a *agent) notify(notice guest.Notice) {
	if a.session == nil {
		return
	}
	select {
	case a.session.notices <- notice:
	default:
		_ = a.session.conn.Close()
	}
}

func (s *session) sendNotices(stream net.Conn) {
	for {
		select {
		case notice := <-s.notices:
			if wire.WriteJSON(stream, notice) != nil {
				return
			}
		case <-s.ended:
			return
		}
	}
}

func (a *agent) serveStream(s *session, stream net.Conn) {
	defer stream.Close()
	var req guest.Request
	if wire.ReadJSON(stream, wire.MaxBody, &req) != nil {
		return
	}
	switch req.Op {
	case guest.OpEvents:
		s.sendNotices(stream)
	case guest.OpEgress:
		s.joinEgress(stream)
	case guest.OpDialKernel:
		a.joinKernel(s.conn, stream, req.Kernel, req.Channel)
	case guest.OpReadFile:
		a.sendFile(stream, req.Path)
	default:
		reply, err := a.handle(stream, req)
		_ = answer(stream, reply, err)
	}
}

// handle serves the operations that end with a reply.
func (a *agent) handle(stream net.Conn, req guest.Request) (reply guest.Reply, err error) {
	switch req.Op {
	case guest.OpEnsureKernel:
		reply.Kernel, err = a.ensureKernel(req.Kernel, req.Env)
	case guest.OpKillKernel:
		a.killKernel(req.Kernel, req.Reason)
	case guest.OpStopCell:
		reply.Outcome, err = a.stopCell(req.Kernel, req.Cell, req.Reason)
	case guest.OpAwaitCell:
		reply.Outcome, err = a.awaitCell(untilHangUp(stream), req.Kernel, req.Cell)
	case guest.OpUsage:
		reply.Usage = guest.Usage{Memory: a.memory.used(), Disk: a.disk.usage(), PIDs: countPIDs()}
	case guest.OpSaveOutput:
		reply.File, err = a.saveOutput(stream, req.Path, req.Size)
	case guest.OpWriteFile:
		reply.File, err = a.writeFile(stream, req.Path)
	case guest.OpRemove:
		defer a.fileGate.enter()()
		err = remove(req.Path, req.Recursive)
	case guest.OpList:
		defer a.fileGate.enter()()
		reply.Listing, err = list(req.Path)
	case guest.OpPlanArchive:
		reply.Plan, err = a.planArchive(untilHangUp(stream))
	case guest.OpReadArchive:
		err = a.readArchive(stream, req.Path)
	case guest.OpWriteArchive:
		err = a.writeArchive(stream)
	case guest.OpFinishArchives:
		err = a.finishArchives()
	case guest.OpRunCommand:
		reply.Result, err = a.runCommand(stream, req.Command)
	case guest.OpCancelCommand:
		err = a.cancelCommand(req.Command.ID)
	case guest.OpStartProcess:
		reply.End, err = a.startProgram(stream, req.Process, req.Env, req.Retired)
	case guest.OpFollowProcess:
		reply.End, err = a.followProgram(stream, req.Process)
	case guest.OpListProcesses:
		err = a.listPrograms(stream)
	case guest.OpListBackground:
		reply.PIDs = listBackground()
	case guest.OpSignalProcess, guest.OpWriteInput, guest.OpCloseInput, guest.OpResizeTerminal:
		err = a.controlProgram(stream, req)
	case guest.OpStat, guest.OpMakeDir, guest.OpMove:
		reply.Entries, err = a.serveEntry(req)
	case guest.OpListTree:
		reply.Entries, err = a.listTree(stream, req.Path, req.Depth)
	case guest.OpWatch:
		err = a.watchDir(stream, req.Watch)
	case guest.OpAddWatcher:
		reply.Watcher, err = a.addWatcher(req.Watch)
	case guest.OpPollWatcher:
		untilHangUp(stream)
		err = a.watchers.sendChanges(stream, req.Watch.ID)
	case guest.OpRemoveWatcher:
		err = a.watchers.remove(req.Watch.ID, a.fileGate)
	default:
		err = refuse(guest.CodeInvalidRequest, "this sandbox's guest is too old for %q", req.Op)
	}
	return reply, err
}

func answer(stream io.Writer, reply guest.Reply, err error) error {
	if err != nil {
		reply = guest.Reply{}
		if !errors.As(err, &reply.Error) {
			reply.Error = &guest.Error{Code: guest.CodeInternal, Message: err.Error()}
		}
	}
	return wire.WriteJSON(stream, reply)
}

func refuse(code, format string, args ...any) error {
	return &guest.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// untilHangUp takes over the reading of a stream on which no more is expected.
// When the daemon closes it, writes stop waiting and the context ends.
func untilHangUp(stream net.Conn) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, _ = stream.Read(make([]byte, 1))
		_ = stream.SetWriteDeadline(time.Unix(1, 0))
	}()
	return ctx
}
