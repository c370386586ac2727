package logging

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// output takes nothing until open is closed.
type output struct {
	open chan struct{}
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	<-o.open
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func openOutput() *output {
	out := &output{open: make(chan struct{})}
	close(out.open)
	return out
}

func TestLinesKeepTheirOrderAndAllArrive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := openOutput()
		log := New(out, "text", slog.LevelInfo)
		log.Access.Info("one")
		log.Warn("two")
		assert.Regexp(t, "msg=one\n.*msg=two\n$", out.String())
		log.Access.Info("three")
		time.Sleep(2 * lazyDelay)
		assert.Contains(t, out.String(), "three")
		log.Access.Info("four")
		log.Close()
		assert.Contains(t, out.String(), "four")
	})
}

func TestAStalledReaderHoldsUpNobodyAndIsToldWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &output{open: make(chan struct{})}
		log := New(out, "json", slog.LevelInfo)
		defer log.Close()
		began := time.Now()
		log.Warn("first")
		const requests = maxQueuedBytes >> 10
		for range requests {
			log.Access.Info("request", "padding", strings.Repeat("x", 1<<10))
		}
		log.Warn("last")
		assert.Equal(t, stallAfter, time.Since(began), "only the line that met the stall waits")
		dropped := log.Dropped()
		require.Positive(t, dropped)

		close(out.open)
		time.Sleep(2 * lazyDelay)
		assert.EqualValues(t, requests-dropped, strings.Count(out.String(), `"request"`))
		assert.Contains(t, out.String(), `"last"`)
		assert.Contains(t, out.String(), fmt.Sprintf(`lines were dropped","lines":%d}`, dropped))
	})
}

type quotingError string

func (e quotingError) Error() string  { return string(e) }
func (quotingError) Redacted() string { return "something" }

func TestErrorsLoseWhatTheyQuote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := openOutput()
		log := New(out, "json", slog.LevelInfo)
		defer log.Close()
		log.Warn("failed", "err", errors.Join(fmt.Errorf("save: %w", quotingError("a")), fmt.Errorf("%w: %w", errors.New("load"), quotingError("secret"))))
		assert.Contains(t, out.String(), `"err":"save: something\nload: something"`)
	})
}
