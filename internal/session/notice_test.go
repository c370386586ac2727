package session

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

func TestALossDoesNotHideAnUntoldOne(t *testing.T) {
	expired := &store.Notice{Cause: "It expired.", FilesLost: true}
	died := revised(following(expired, store.Notice{Cause: "It died."}), StateRestored, "Variables are back.")
	assert.Equal(t, "It expired. "+allLost+" Then: It died. Variables are back.", noticeText(died))
	assert.Equal(t, StateLost, stateAfter(died))
	assert.True(t, aboutFiles(died))

	assert.Equal(t, expired, following(died, *expired), "after a total loss, the rest is moot")
	restarted := store.Notice{Cause: causeRestarted}
	assert.Equal(t, &restarted, following(&restarted, restarted))

	again := following(following(expired, restarted), restarted)
	assert.True(t, aboutFiles(again), "a command has yet to hear of the files")
	heard := *again
	heard.ToldShell = true
	assert.True(t, sameLoss(again, &heard))

	for range 100 {
		died = revised(following(died, store.Notice{Cause: "It died."}), StateRestored, "Variables are back.")
	}
	assert.Less(t, len(noticeText(died)), 2*maxEarlier)
}
