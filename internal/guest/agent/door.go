//go:build linux

package agent

import (
	"crypto/subtle"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/guest/wire"
)

const (
	maxGreetings = 16
	helloTimeout = 10 * time.Second
	acceptPause  = 50 * time.Millisecond // after a failed accept
)

// acceptRelays turns away the sandbox's own processes unheard. Of the rest, the
// oldest that has not said hello gives way to a newcomer.
func (a *agent) acceptRelays(door *net.UnixListener) {
	type greeting struct {
		conn net.Conn
		done chan struct{}
	}
	var greetings []greeting
	for {
		conn, err := door.AcceptUnix()
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		relay, ok := peerFromOutside(conn)
		if !ok {
			_ = conn.Close()
			continue
		}
		greetings = slices.DeleteFunc(greetings, func(g greeting) bool { return isClosed(g.done) })
		if len(greetings) == maxGreetings {
			_ = greetings[0].conn.Close()
			greetings = greetings[1:]
		}
		done := make(chan struct{})
		greetings = append(greetings, greeting{conn, done})
		go func() {
			s := a.greet(conn, relay)
			close(done)
			if s != nil {
				a.serveSession(s)
			}
			_ = conn.Close()
			relay.resume() // a stopped relay would hold its pids for ever
		}()
	}
}

// peerFromOutside reports whether the engine started the peer: only then is its
// parent outside the pid namespace.
func peerFromOutside(conn *net.UnixConn) (process, bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return process{}, false
	}
	var cred *unix.Ucred
	if raw.Control(func(fd uintptr) { cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }) != nil || err != nil {
		return process{}, false
	}
	if cred.Pid <= 1 {
		return process{}, true // gVisor does not name the peer; the secret decides
	}
	p, ok := readProcess(int(cred.Pid))
	return p, ok && p.parent == 0
}

// greet returns nil if the peer may not attach. It takes no descriptor before
// the secret is checked, since a stranger's could be made to block a thread.
func (a *agent) greet(door *net.UnixConn, relay process) *session {
	_ = door.SetDeadline(time.Now().Add(helloTimeout))
	hello, ok := a.hear(door)
	if !ok {
		return nil
	}
	conn, err := takeStdio(door)
	if err != nil {
		return nil
	}
	return a.welcome(hello, conn, relay)
}

// hear reads a hello, and reports whether it has the sandbox's secret.
func (a *agent) hear(conn io.ReadWriter) (hello guest.Hello, ok bool) {
	if wire.ReadJSON(conn, guest.MaxHello, &hello) != nil {
		return hello, false
	}
	refusal := a.authenticate(hello)
	if refusal != nil {
		_ = wire.WriteJSON(conn, guest.Reply{Error: refusal})
	}
	return hello, refusal == nil
}

// welcome answers a hello. It returns nil if a later daemon has attached.
func (a *agent) welcome(hello guest.Hello, conn io.ReadWriteCloser, relay process) *session {
	s := newSession(conn, relay, hello.Egress)
	refusal := a.admit(hello, s)
	_ = wire.WriteJSON(conn, guest.Reply{Error: refusal}) // an admitted session notices a failure itself
	if refusal != nil {
		return nil
	}
	return s
}

func (a *agent) authenticate(hello guest.Hello) *guest.Error {
	if hello.Version != guest.Version {
		return &guest.Error{Code: guest.CodeVersion, Message: fmt.Sprint("this guest speaks version ", guest.Version)}
	}
	if subtle.ConstantTimeCompare([]byte(guest.Digest(hello.Secret)), []byte(a.secretDigest)) != 1 {
		return &guest.Error{Code: guest.CodePermissionDenied, Message: "the secret is not this sandbox's"}
	}
	return nil
}

// admit makes s the one session, which fences the daemon that had the last.
func (a *agent) admit(hello guest.Hello, s *session) *guest.Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if hello.Epoch < a.epoch {
		return &guest.Error{Code: guest.CodeStaleEpoch, Message: fmt.Sprint("the epoch is now ", a.epoch)}
	}
	if old := a.session; old != nil {
		_ = old.conn.Close()
		old.relay.signalIfSame(unix.SIGKILL) // it may be stuck writing to a stalled daemon
	}
	a.epoch, a.session = hello.Epoch, s
	return nil
}
