package doctor

import (
	"context"
	"errors"
	"fmt"

	"github.com/kernelboxd/kernelboxd/internal/checkpoint"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// checkStrayCheckpoints looks for those whose sessions the store has lost. No
// daemon will ever read or remove them, whatever --retention says.
func (c *checkup) checkStrayCheckpoints(ctx context.Context, sessions store.Store) {
	const subject = "checkpoints"
	if _, unmade := c.unmadeCheckpointDir(); unmade {
		return
	}
	checkpoints, err := c.Config.OpenCheckpoints()
	if err != nil || checkpoints == nil {
		return // checkCheckpoints has said so
	}
	strays, err := checkpoints.Strays(ctx, func() ([]*checkpoint.Shelf, error) { return shelvesInUse(ctx, sessions, checkpoints) })
	switch {
	case err != nil:
		c.Report(Finding{Fail, subject, "not checked for strays: " + err.Error(), "Check both stores, and run doctor again."})
	case len(strays) == 0:
	case !c.RemoveStrays:
		c.Report(Finding{
			Warn, subject, fmt.Sprintf("stray sessions, which have checkpoints and are not in the store: %d", len(strays)),
			"If the store was lost, restore it from a backup, or remove them with --remove-strays.",
		})
	default:
		for _, shelf := range strays {
			if err := shelf.Destroy(ctx); err != nil {
				c.Report(Finding{Fail, subject, "did not remove all strays: " + err.Error(), "Run doctor --remove-strays again."})
				return
			}
		}
		c.Report(Finding{Verdict: OK, Subject: subject, Detail: fmt.Sprintf("stray sessions removed: %d", len(strays))})
	}
}

func shelvesInUse(ctx context.Context, sessions store.Store, checkpoints *checkpoint.Store) ([]*checkpoint.Shelf, error) {
	keys, err := sessions.Keys(ctx)
	if err != nil {
		return nil, err
	}
	var shelves []*checkpoint.Shelf
	for _, key := range keys {
		record, err := sessions.Get(ctx, key)
		if errors.Is(err, store.ErrNotFound) {
			continue // it has been deleted since
		}
		if err != nil {
			return nil, err
		}
		shelves = append(shelves, checkpoints.Shelf(key.Tenant, record.KernelID))
	}
	return shelves, nil
}
