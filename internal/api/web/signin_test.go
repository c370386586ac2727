package web

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTokenGivesItsKeyOnce(t *testing.T) {
	var pending tokens
	_, err := pending.redeem("")
	require.Error(t, err)
	token, err := pending.issue("key")
	require.NoError(t, err)

	key, err := pending.redeem(token)
	require.NoError(t, err)
	assert.Equal(t, "key", key)
	_, err = pending.redeem(token)
	assert.ErrorContains(t, err, "already used")
}

func TestTokensExpireAndAreBoundedPerKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pending tokens
		var token string
		var err error
		for range maxTokensPerKey {
			token, err = pending.issue("greedy")
			require.NoError(t, err)
		}
		_, err = pending.issue("greedy")
		assert.ErrorContains(t, err, "unused sign-in links")
		_, err = pending.issue("other")
		assert.NoError(t, err)

		time.Sleep(tokenLifetime + time.Second)
		_, err = pending.redeem(token)
		assert.ErrorContains(t, err, "expired")
		_, err = pending.issue("greedy")
		assert.NoError(t, err)
		assert.Len(t, pending.grants, 1)
	})
}
