//go:build linux

package agent

import (
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

// The port is fixed, so that a proxy setting that a cell saved stays right.
var proxyAddress = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 31280)

// proxyConn holds one of the guest.MaxEgress places until it is released.
type proxyConn struct {
	*net.TCPConn
	leave func()
}

func (c *proxyConn) release() {
	_ = c.Close()
	c.leave()
}

func (a *agent) acceptEgress(proxy *net.TCPListener) {
	places := make(gate, guest.MaxEgress)
	for {
		leave := places.enter()
		conn, err := proxy.AcceptTCP()
		if err != nil {
			leave()
			time.Sleep(acceptPause)
			continue
		}
		a.offerEgress(&proxyConn{conn, leave})
	}
}

// offerEgress asks the daemon for a stream, as the guest may not open one.
func (a *agent) offerEgress(conn *proxyConn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.session == nil || a.session.egress == nil {
		conn.release()
		return
	}
	a.session.egress <- conn // it has room for every place
	a.notify(guest.Notice{Egress: true})
}

func (s *session) nextEgress() *proxyConn {
	select {
	case conn := <-s.egress:
		return conn
	default:
		return nil
	}
}

func (s *session) dropEgress() {
	for conn := s.nextEgress(); conn != nil; conn = s.nextEgress() {
		conn.release()
	}
}

// lingerTime is how long a program may go on sending after the daemon's EOF.
// An idle keep-alive connection would otherwise hold its place for ever.
const lingerTime = 2 * time.Second

func (s *session) joinEgress(stream net.Conn) {
	conn := s.nextEgress()
	if conn == nil {
		return
	}
	defer conn.release()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(stream, struct{ io.Reader }{conn})
		_ = stream.Close() // in yamux, only the sending half
	}()
	if _, err := io.Copy(struct{ io.Writer }{conn}, stream); err != nil {
		_ = conn.Close()
	}
	_ = conn.CloseWrite()
	deadline := time.Now().Add(lingerTime)
	_ = conn.SetReadDeadline(deadline)
	_ = stream.SetWriteDeadline(deadline)
	<-sent
}
