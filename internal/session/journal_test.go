package session

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

func TestWhatChangesDuringASaveIsSavedAgain(t *testing.T) {
	var j journal
	j.addExecution(store.Execution{Number: 1, Code: "done"})
	j.addExecution(store.Execution{Number: 2, Code: "running"})
	j.addReceipt(store.Receipt{Key: "k"})
	saved := j.addTo(&store.Update{})
	j.addExecution(store.Execution{Number: 2, Code: "ended"})
	j.addReceipt(store.Receipt{Key: "k", Number: 2})
	saved()

	var next store.Update
	j.addTo(&next)()
	assert.Equal(t, []store.Execution{{Number: 2, Code: "ended"}}, next.Executions)
	assert.Equal(t, []store.Receipt{{Key: "k", Number: 2}}, next.Receipts)
	assert.Zero(t, j.bytes)
}

func TestTheJournalIsBoundedWhileTheStoreIsDown(t *testing.T) {
	var j journal
	for number := range int64(store.MaxHistoryEntries + 5) {
		j.addExecution(store.Execution{Number: number + 1})
	}
	assert.Len(t, j.executions, store.MaxHistoryEntries)
	assert.NotContains(t, j.executions, int64(5))

	j.addExecution(store.Execution{Number: 9999, Code: strings.Repeat("x", store.MaxHistoryBytes+1)})
	require.Len(t, j.executions, 1)
	assert.Contains(t, j.executions, int64(9999))
}
