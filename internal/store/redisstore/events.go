package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"net/url"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

var (
	//go:embed events.lua
	eventsSource string
	eventsScript = redis.NewScript(eventsSource)
)

var _ store.EventStore = (*Store)(nil)

// AppendEvents implements store.EventStore.
func (s *Store) AppendEvents(ctx context.Context, batch store.EventBatch) error {
	args := []any{"append", store.EventsKept, batch.Replica, batch.Run, batch.Before, batch.TTL.Milliseconds(), batch.Gap}
	for _, event := range batch.Events {
		args = append(args, url.QueryEscape(event.Tenant), event.Body)
	}
	_, err := s.callEvents(ctx, args)
	return err
}

// ReadEvents implements store.EventStore.
func (s *Store) ReadEvents(ctx context.Context, from map[string]string) (map[string][]store.EventEntry, error) {
	args := []any{"read"}
	for tenant, id := range from {
		args = append(args, url.QueryEscape(tenant), id)
	}
	reply, err := s.callEvents(ctx, args)
	if err != nil {
		return nil, err
	}
	entries := map[string][]store.EventEntry{}
	for triple := range slices.Chunk(reply, 3) {
		tenant, err := url.QueryUnescape(triple[0])
		if err != nil {
			return nil, fmt.Errorf("read an event's tenant: %w", err)
		}
		entries[tenant] = append(entries[tenant], store.EventEntry{ID: triple[1], Body: []byte(triple[2])})
	}
	return entries, nil
}

func (s *Store) callEvents(ctx context.Context, args []any) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := eventsScript.Run(ctx, s.client, []string{s.prefix}, args...).StringSlice()
	if err != nil {
		return nil, translate(err)
	}
	return reply, nil
}
