//go:build linux

package agent

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/internal/guest/tlsdoor"
)

func TestDoorGrantsNoStreamUntilClaimedAndNoClaimOnceUsed(t *testing.T) {
	var d netDoor
	assert.Equal(t, tlsdoor.Unclaimed, d.answer(tlsdoor.Attach))
	assert.Equal(t, tlsdoor.Granted, d.answer(tlsdoor.Claim))
	assert.Equal(t, tlsdoor.Granted, d.answer(tlsdoor.Restart), "the first answer may have been lost")
	assert.Equal(t, tlsdoor.Granted, d.answer(tlsdoor.Attach))
	d.used.Store(true)
	assert.Equal(t, tlsdoor.Granted, d.answer(tlsdoor.Attach))
	assert.Equal(t, tlsdoor.Taken, d.answer(tlsdoor.Claim))
	assert.Equal(t, tlsdoor.Exiting, d.answer(tlsdoor.Restart))
}

type caller struct{ closed bool }

func (c *caller) Close() error {
	c.closed = true
	return nil
}

func TestACrowdInTheLobbyPushesOutOnlyItself(t *testing.T) {
	var l lobby
	crowded := netip.MustParseAddr("192.0.2.2")
	daemon, admitted := &caller{}, &caller{}
	l.enter(daemon, netip.MustParseAddr("192.0.2.1"))
	l.enter(admitted, crowded)
	l.leave(admitted)
	crowd := make([]caller, 3*maxHandshakes)
	for i := range crowd {
		l.enter(&crowd[i], crowded)
	}
	assert.False(t, daemon.closed || admitted.closed)
	for i, c := range crowd {
		assert.Equal(t, i <= 2*maxHandshakes, c.closed, i)
	}
}
