package storetest

import (
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

func (s suite) add(executions ...store.Execution) {
	s.t.Helper()
	s.save(store.Update{Record: store.Record{Key: someKey}, Executions: executions})
}

func (s suite) numbers(after int64, limit int) []int64 {
	s.t.Helper()
	page, err := s.store.Executions(s.t.Context(), someKey, after, limit)
	require.NoError(s.t, err)
	var numbers []int64
	for _, execution := range page {
		numbers = append(numbers, execution.Number)
	}
	return numbers
}

func (s suite) historyPagesAndReplaces() {
	s.add(execution(10, "c"), execution(2, "a"))
	s.add(execution(9, "b"), execution(256, "d"))
	s.add(execution(9, "again"))
	require.Equal(s.t, []int64{2, 9}, s.numbers(0, 2))
	require.Equal(s.t, []int64{10, 256}, s.numbers(9, 5))
	require.Equal(s.t, []int64{9}, s.numbers(3, 1))
	require.Empty(s.t, s.numbers(256, 5))
	require.Equal(s.t, execution(9, "again"), s.history(someKey)[1])
}

func (s suite) historyIsBoundedInEntries() {
	var all []store.Execution
	for number := range int64(store.MaxHistoryEntries + 500) {
		all = append(all, execution(number+1, "x"))
	}
	s.add(all[:store.MaxHistoryEntries]...)
	s.add(all[5])
	require.Equal(s.t, all[:store.MaxHistoryEntries], s.history(someKey))
	for range 2 {
		s.add(all[store.MaxHistoryEntries:]...)
		s.add(all[0])
		require.Equal(s.t, all[500:], s.history(someKey))
	}
}

func (s suite) historyIsBoundedInBytes() {
	// Ten fit in the history, and one in a page.
	code := strings.Repeat("x", store.MaxHistoryBytes/11+1)
	for _, number := range []int64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 10} {
		s.add(execution(number, code))
	}
	require.Equal(s.t, []int64{1}, s.numbers(0, 100))
	s.add(execution(11, code))
	require.Equal(s.t, []int64{2}, s.numbers(0, 100))

	s.add(execution(12, strings.Repeat("x", store.MaxHistoryBytes)))
	require.Equal(s.t, []int64{12}, s.numbers(0, 100), "the newest is kept and returned, whatever its size")
	s.add(execution(13, "x"))
	s.add(execution(14, "x"))
	require.Equal(s.t, []int64{13, 14}, s.numbers(0, 100))
}

func (s suite) receiptsAreReplacedAndExpire() {
	put := func(key string, expires time.Time) {
		s.save(store.Update{Record: store.Record{Key: someKey}, Receipts: []store.Receipt{{Key: key, ExpiresAt: expires}}})
	}
	put("renewed", someDay)
	_, err := s.store.Receipt(s.t.Context(), someKey, "renewed")
	require.ErrorIs(s.t, err, store.ErrNotFound)

	soon := time.Now().Add(50 * time.Millisecond)
	put("renewed", soon)
	put("brief", soon)
	put("renewed", farOff)
	require.Eventually(s.t, func() bool {
		_, err = s.store.Receipt(s.t.Context(), someKey, "brief")
		return err != nil
	}, Patience, time.Millisecond)
	require.ErrorIs(s.t, err, store.ErrNotFound)

	// These give a backend its chance to sweep too much.
	put("x", farOff)
	put("y", farOff)
	s.heartbeat(alice, time.Hour)
	receipt, err := s.store.Receipt(s.t.Context(), someKey, "renewed")
	require.NoError(s.t, err)
	require.Equal(s.t, farOff, receipt.ExpiresAt)
}
