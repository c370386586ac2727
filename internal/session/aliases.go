package session

import (
	"context"
	"slices"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

// maxAliases is above the number of notebooks that a session admits, so one is always unused.
const maxAliases = 2 * maxViewers

// AddAlias gives the session's kernel a further id, without waking or renewing
// the session. If there are too many, the oldest that is not in use goes.
func (h *Handle) AddAlias(ctx context.Context, alias string, inUse []string) error {
	return h.changeAliases(ctx, func(aliases []string) []string {
		if len(aliases) >= maxAliases {
			oldest := max(0, slices.IndexFunc(aliases, func(id string) bool { return !slices.Contains(inUse, id) }))
			aliases = slices.Delete(aliases, oldest, oldest+1)
		}
		return append(aliases, alias)
	})
}

// DropAlias takes one away.
func (h *Handle) DropAlias(ctx context.Context, alias string) error {
	return h.changeAliases(ctx, func(aliases []string) []string {
		return slices.DeleteFunc(aliases, func(id string) bool { return id == alias })
	})
}

func (h *Handle) changeAliases(ctx context.Context, change func([]string) []string) error {
	return h.session.commit(ctx, 0, func(record *store.Record) {
		if exists(record) {
			record.Aliases = change(slices.Clone(record.Aliases))
		}
	})
}
