package session

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheKeyFilterForgetsNoKey(t *testing.T) {
	filter := newKeyFilter()
	assert.False(t, filter.mayHold("0"))
	for n := range 2 * keyFilterBits {
		filter.add(strconv.Itoa(n))
		require.True(t, filter.mayHold(strconv.Itoa(n)))
		require.True(t, filter.mayHold(strconv.Itoa(n/2)))
	}
	assert.True(t, (*keyFilter)(nil).mayHold("any"))
}
