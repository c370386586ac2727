//go:build linux

package agent

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/guest/tlsdoor"
)

const maxHandshakes = 64

// netDoor admits daemons over TCP, where no engine starts relays.
type netDoor struct {
	agent  *agent
	config *tls.Config
	exit   func()
	lobby  lobby

	claimed atomic.Bool // until then, a daemon would not know that the container has restarted
	used    atomic.Bool
}

// openNetDoor listens before any cell can, and for as long as the sandbox runs.
func (a *agent) openNetDoor(keysFD int) error {
	pipe := os.NewFile(uintptr(keysFD), "keys")
	keys, err := io.ReadAll(pipe)
	if err := errors.Join(err, pipe.Close()); err != nil {
		return fmt.Errorf("read the keys: %w", err)
	}
	config, err := tlsdoor.ServerConfig(string(keys))
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: tlsdoor.Port})
	if err != nil {
		return fmt.Errorf("listen for daemons: %w", err)
	}
	d := &netDoor{agent: a, config: config, exit: func() { os.Exit(0) }}
	go d.accept(listener)
	return nil
}

func (d *netDoor) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		// Only a cell connects from within, and it could do so from many addresses.
		peer, own := addressOf(conn.RemoteAddr()), addressOf(conn.LocalAddr())
		if peer == own || !peer.IsGlobalUnicast() && !peer.Is4() || peer.IsLoopback() || own.IsLoopback() {
			_ = conn.Close()
			continue
		}
		d.lobby.enter(conn, peer)
		go d.serve(conn)
	}
}

func addressOf(address net.Addr) netip.Addr { return address.(*net.TCPAddr).AddrPort().Addr().Unmap() }

func (d *netDoor) serve(raw net.Conn) {
	defer raw.Close()
	_ = raw.SetDeadline(time.Now().Add(helloTimeout))
	conn := tlsdoor.Conn{Conn: tls.Server(raw, d.config)}
	err := conn.Handshake()
	d.lobby.leave(raw)
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && string(plain.RecordHeader[:]) == "GET /" {
		_, _ = io.WriteString(raw, "HTTP/1.0 204 No Content\r\n\r\n") // the kubelet's liveness probe
	}
	if err != nil {
		return
	}
	purpose := tlsdoor.Purpose(conn.ConnectionState().NegotiatedProtocol)
	answer := d.answer(purpose)
	_, err = conn.Write([]byte{byte(answer)})
	if answer == tlsdoor.Exiting {
		d.exit()
	}
	if err != nil || answer != tlsdoor.Granted || purpose != tlsdoor.Attach {
		return
	}
	hello, ok := d.agent.hear(conn)
	if !ok {
		return
	}
	_ = raw.SetDeadline(time.Time{})
	d.used.Store(true)
	if s := d.agent.welcome(hello, conn, process{}); s != nil {
		d.agent.serveSession(s)
	}
}

func (d *netDoor) answer(purpose tlsdoor.Purpose) tlsdoor.Answer {
	switch {
	case purpose == tlsdoor.Claim && d.used.Load():
		return tlsdoor.Taken
	case purpose == tlsdoor.Restart && d.used.Load():
		return tlsdoor.Exiting
	case purpose == tlsdoor.Claim, purpose == tlsdoor.Restart:
		d.claimed.Store(true)
	case !d.claimed.Load():
		return tlsdoor.Unclaimed
	}
	return tlsdoor.Granted
}

// lobby bounds the connections that have yet to prove themselves. When it is
// full, the address that holds the most places loses its oldest, so a flood
// pushes out only itself.
type lobby struct {
	mu      sync.Mutex
	waiting []visitor // oldest first
}

type visitor struct {
	conn io.Closer
	from netip.Addr
}

func (l *lobby) enter(conn io.Closer, from netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, visitor{conn, from})
	if len(l.waiting) <= maxHandshakes {
		return
	}
	places, most := map[netip.Addr]int{}, 0
	for _, v := range l.waiting {
		places[v.from]++
		most = max(most, places[v.from])
	}
	i := slices.IndexFunc(l.waiting, func(v visitor) bool { return places[v.from] == most })
	_ = l.waiting[i].conn.Close()
	l.waiting = slices.Delete(l.waiting, i, i+1)
}

func (l *lobby) leave(conn io.Closer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, func(v visitor) bool { return v.conn == conn })
}
