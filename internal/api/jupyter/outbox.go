package jupyter

import (
	"fmt"
	"slices"
	"sync"

	"github.com/kernelboxd/kernelboxd/jupyterproto"
)

const (
	// maxOutboxBytes is how far a client may fall behind. The clients of a
	// session hold the same messages, not copies.
	maxOutboxBytes = 32 << 20
	maxSparedBytes = 4 << 20
	batchBytes     = 1 << 20
	// maxTries is how many connections one large message may cost. A client that
	// refuses its size would otherwise come back for it for ever.
	maxTries = 2
)

type parcel struct {
	channel jupyterproto.Channel
	msg     *jupyterproto.Message
	size    int
	tries   int
}

func newParcel(channel jupyterproto.Channel, msg *jupyterproto.Message) parcel {
	return parcel{channel: channel, msg: msg, size: sizeOf(msg)}
}

// farewell is what a close frame says.
type farewell struct {
	code   int
	reason string
}

// outbox keeps a client's messages until it has confirmed them. Adding never
// waits: when it is full the oldest go, and the client is told of the gap.
type outbox struct {
	ready signal

	mu       sync.Mutex
	parcels  []parcel
	bytes    int
	first    int64                    // the number of parcels[0]; each socket counts from 0
	sent     int                      // how many of parcels the socket has taken
	doubtful struct{ from, to int64 } // those that were taken and then dropped, unconfirmed
	gap      gap
	farewell *farewell
}

// gap stands for messages that were dropped before they could be sent.
type gap struct {
	outputs int
	last    *jupyterproto.Message // the headers of the last one dropped
	// spared are replies and statuses, without which a cell would seem to run for ever.
	spared      []parcel
	sparedBytes int
}

func newOutbox() *outbox { return &outbox{ready: newSignal()} }

func (o *outbox) add(channel jupyterproto.Channel, msg *jupyterproto.Message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.farewell != nil {
		return
	}
	p := newParcel(channel, msg)
	o.parcels, o.bytes = append(o.parcels, p), o.bytes+p.size
	for o.bytes > maxOutboxBytes && len(o.parcels) > 1 {
		o.dropOldest()
	}
	o.ready.raise()
}

func (o *outbox) dropOldest() {
	wasSent := o.sent > 0
	p := o.shift()
	switch {
	case wasSent:
		o.doubtful.to = o.first
	case (p.channel != jupyterproto.IOPub || p.msg.Type == "status") && o.gap.sparedBytes+p.size <= maxSparedBytes:
		o.gap.spared, o.gap.sparedBytes = append(o.gap.spared, p), o.gap.sparedBytes+p.size
		return
	default:
		o.gap.outputs++
	}
	o.gap.last = &jupyterproto.Message{Header: p.msg.Header, Parent: p.msg.Parent, ParentID: p.msg.ParentID}
}

func (o *outbox) shift() parcel {
	p := o.parcels[0]
	o.parcels[0], o.parcels = parcel{}, o.parcels[1:]
	o.first, o.sent, o.bytes = o.first+1, max(o.sent-1, 0), o.bytes-p.size
	return p
}

// close has the socket end once it has sent what is here.
func (o *outbox) close(last farewell) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.farewell = &last
	o.ready.raise()
}

// take appends the next messages to batch, and returns the number that confirms
// them. Once none is left, last is set if the outbox is closed.
func (o *outbox) take(batch []parcel) (_ []parcel, mark int64, last *farewell) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.fillGap()
	for size := 0; o.sent < len(o.parcels) && size < batchBytes; o.sent++ {
		batch, size = append(batch, o.parcels[o.sent]), size+o.parcels[o.sent].size
	}
	if o.sent < len(o.parcels) {
		o.ready.raise()
	} else {
		last = o.farewell
	}
	return batch, o.first + int64(o.sent), last
}

// fillGap puts a notice and what was spared in the gap's place, which is the
// front. They are no more than were dropped, so no number is used twice.
func (o *outbox) fillGap() {
	filling := o.gap.spared
	if o.gap.outputs > 0 {
		text := fmt.Sprintf("This notebook fell more than %d MiB behind the kernel, and missed %d messages.", maxOutboxBytes>>20, o.gap.outputs)
		filling = slices.Insert(filling, 0, noticeInPlaceOf(o.gap.last, text))
	}
	for _, p := range filling {
		o.bytes += p.size
	}
	o.parcels, o.first = slices.Insert(o.parcels, 0, filling...), o.first-int64(len(filling))
	o.gap = gap{last: o.gap.last}
}

func noticeInPlaceOf(msg *jupyterproto.Message, text string) parcel {
	return newParcel(jupyterproto.IOPub, warning(msg, &jupyterproto.Message{ID: msg.ParentID, Header: msg.Parent}, text))
}

// confirm forgets the messages that the client has shown it has.
func (o *outbox) confirm(mark int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.doubtful.from = max(o.doubtful.from, mark)
	for o.sent > 0 && o.first < mark {
		o.shift()
	}
}

// rewind starts again, for a new socket, from the first message that is not confirmed.
func (o *outbox) rewind() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if i := slices.IndexFunc(o.parcels[:o.sent], func(p parcel) bool { return p.size > batchBytes }); i >= 0 {
		large := &o.parcels[i]
		if large.tries++; large.tries >= maxTries {
			notice := noticeInPlaceOf(large.msg, fmt.Sprintf("A message of %d MiB was left out, because the connection broke each time it was sent.", large.size>>20))
			o.bytes += notice.size - large.size
			*large = notice
		}
	}
	o.gap.outputs += int(max(o.doubtful.to-o.doubtful.from, 0))
	o.doubtful.from, o.doubtful.to = 0, 0
	o.first, o.sent = 0, 0
	o.fillGap()
	o.first = 0
	o.ready.raise()
}
