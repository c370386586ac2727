package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// Self is the replica that the manager belongs to.
func (m *Manager) Self() store.Replica { return m.config.Replica }

// Peers lists the other replicas that are alive.
func (m *Manager) Peers(ctx context.Context) ([]store.Replica, error) {
	replicas, err := m.config.Store.Replicas(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the replicas: %w", err)
	}
	return slices.DeleteFunc(replicas, func(r store.Replica) bool { return r.ID == m.config.Replica.ID }), nil
}
