package main

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/go-units"
)

const (
	redrawEvery = 200 * time.Millisecond // on a terminal
	reportEvery = 2 * time.Second        // in a log, a line at a time
)

// progress counts the bytes written to it, and shows the count on stderr.
type progress struct {
	out      io.Writer
	terminal bool
	name     string
	total    int64 // negative if unknown
	began    time.Time

	copied  atomic.Int64
	shown   bool // only the drawer touches it, until it has ended
	stop    chan struct{}
	drawing sync.WaitGroup
}

func startProgress(stderr io.Writer, name string, total int64) *progress {
	p := &progress{out: stderr, terminal: isTerminal(stderr), name: name, total: total, began: time.Now(), stop: make(chan struct{})}
	p.drawing.Go(func() {
		interval := reportEvery
		if p.terminal {
			interval = redrawEvery
		}
		for tick := time.Tick(interval); ; {
			select {
			case <-tick:
				p.draw()
			case <-p.stop:
				return
			}
		}
	})
	return p
}

func (p *progress) Write(b []byte) (int, error) {
	p.copied.Add(int64(len(b)))
	return len(b), nil
}

// finish shows the final count, except in the log of a short transfer.
func (p *progress) finish(succeeded bool) {
	close(p.stop)
	p.drawing.Wait()
	if succeeded && (p.shown || p.terminal) {
		p.draw()
	}
	if p.shown && p.terminal {
		fmt.Fprintln(p.out)
	}
}

func (p *progress) draw() {
	copied := float64(p.copied.Load())
	amount := units.BytesSize(copied)
	if p.total > 0 {
		amount += fmt.Sprintf(" of %s (%d%%)", units.BytesSize(float64(p.total)), int(100*copied/float64(p.total)))
	}
	rate := units.BytesSize(copied / max(time.Since(p.began), time.Millisecond).Seconds())
	line := fmt.Sprintf("%.32s: %s, %s/s", tableCell(p.name), amount, rate)
	if p.terminal {
		fmt.Fprint(p.out, "\r", line, "\x1b[K")
	} else {
		fmt.Fprintln(p.out, line)
	}
	p.shown = true
}
