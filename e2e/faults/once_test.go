package faults

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestAKeyCountsOnceOnEveryBranch(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, onlyWhenAsked)
	s := d.Session(t)
	save := func() string { return harness.Decode[struct{ ID string }](s.Post("/checkpoints", nil)).ID }
	restore := func(id string) { s.Post("/restore", harness.JSON{"checkpoint": id}).Want(http.StatusOK) }
	increment := func() harness.Reply { return s.OK("n += 1; n", keyed("k")) }

	s.OK("n = 0")
	before := save()
	first := increment()
	after := save()
	restore(before)
	second := increment()
	assert.Equal(t, []any{"1", false}, []any{second.Result, second.Replayed}, "the first run was taken back")

	restore(after)
	d.Stop(t)
	d.Resume(t)
	again := increment()
	assert.Equal(t, []any{"1", true, first.ExecutionID}, []any{again.Result, again.Replayed, again.ExecutionID})
	assert.Equal(t, "1", s.Eval("n"))
}
