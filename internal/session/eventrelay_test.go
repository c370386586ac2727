package session

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

func TestEventsPastTheBoundOfAnOutageBecomeOneGapForEachTenant(t *testing.T) {
	relay := &eventRelay{dropped: map[string]bool{}}
	for range maxUnsent + 10 {
		relay.add(store.Key{Tenant: "loud"}, Event{Type: EventCellEnded})
	}
	relay.add(store.Key{Tenant: "quiet"}, Event{Type: EventCellEnded})
	require.Len(t, relay.unsent, maxUnsent+2)
	for i, tenant := range []string{"loud", "quiet"} {
		var event Event
		require.NoError(t, json.Unmarshal(relay.unsent[maxUnsent+i].body, &event))
		assert.Equal(t, []string{tenant, EventGap}, []string{relay.unsent[maxUnsent+i].key.Tenant, event.Type})
	}
}
