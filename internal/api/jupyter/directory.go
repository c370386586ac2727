package jupyter

import (
	"context"
	"crypto/rand"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

const (
	maxListings = 4096
	maxAliases  = 64 // that are remembered of one kernel
)

// A kernel's id is its session's kernel_id. An alias adds a random suffix, which
// Jupyter's own pattern allows, so any replica can resolve it with nothing stored.
var idPattern = regexp.MustCompile(`^[0-9a-f-]{36}(_[a-z0-9]{8})?$`)

var errNoKernel = api.NewProblem(http.StatusNotFound, "kernel_not_found", "There is no kernel with this id; /api/kernels lists them.")

// kernelRef is a kernel's id or an alias of it, as one tenant sees it.
type kernelRef struct{ tenant, id string }

func (k kernelRef) original() kernelRef {
	k.id, _, _ = strings.Cut(k.id, "_")
	return k
}

func (k kernelRef) isAlias() bool { return k != k.original() }

func (k kernelRef) newAlias() kernelRef {
	k.id += "_" + strings.ToLower(rand.Text()[:8])
	return k
}

// directory finds the thread of a kernel. It may forget anything: that costs a
// walk through the store, or lets a deleted alias work again.
type directory struct {
	sessions *session.Manager

	mu       sync.Mutex
	listings map[kernelRef]*listing
}

type listing struct {
	thread  session.ThreadID
	aliases map[string]bool // false once deleted
}

func newDirectory(sessions *session.Manager) *directory {
	return &directory{sessions: sessions, listings: map[kernelRef]*listing{}}
}

// resolve returns the thread that had the kernel, and may have been deleted since.
func (d *directory) resolve(ctx context.Context, tenant session.Tenant, id string) (thread session.ThreadID, err error) {
	if !idPattern.MatchString(id) {
		return "", errNoKernel
	}
	ref := kernelRef{tenant.Name, id}
	d.mu.Lock()
	if known := d.listings[ref.original()]; known != nil {
		thread = known.thread
	}
	d.mu.Unlock()
	if thread == "" {
		err = d.sessions.Each(ctx, tenant, func(info session.Info) bool {
			if info.KernelID == ref.original().id {
				thread = info.ID
			}
			return thread == ""
		})
	}
	if err == nil && (thread == "" || !d.note(ref, thread)) {
		err = errNoKernel
	}
	return thread, err
}

// note remembers a kernel, and reports false for an alias that has been deleted.
func (d *directory) note(ref kernelRef, thread session.ThreadID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	known := d.listings[ref.original()]
	if known == nil {
		makeRoom(d.listings, maxListings, func(l *listing) bool { return len(l.aliases) == 0 })
		known = &listing{thread: thread, aliases: map[string]bool{}}
		d.listings[ref.original()] = known
	}
	if live, seen := known.aliases[ref.id]; seen || !ref.isAlias() {
		return live || !seen
	}
	makeRoom(known.aliases, maxAliases, func(live bool) bool { return !live })
	known.aliases[ref.id] = true
	return true
}

// makeRoom drops an entry of a full map, and a spare one if there is any.
func makeRoom[K comparable, V any](entries map[K]V, limit int, spare func(V) bool) {
	if len(entries) < limit {
		return
	}
	var victim K
	for key, value := range entries {
		if victim = key; spare(value) {
			break
		}
	}
	delete(entries, victim)
}

func (d *directory) deleteAlias(ref kernelRef) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if known := d.listings[ref.original()]; known != nil && known.aliases[ref.id] {
		known.aliases[ref.id] = false
	}
}

// withAliases returns a kernel, and its aliases that have been used on this replica.
func (d *directory) withAliases(ref kernelRef) []kernelRef {
	d.mu.Lock()
	defer d.mu.Unlock()
	refs := []kernelRef{ref}
	if known := d.listings[ref]; known != nil {
		for id, live := range known.aliases {
			if live {
				refs = append(refs, kernelRef{ref.tenant, id})
			}
		}
	}
	return refs
}

// recent returns the wanted sessions that were used last, newest first.
func (d *directory) recent(ctx context.Context, tenant session.Tenant, limit int, wanted func(*session.Info) bool) ([]session.Info, error) {
	var found []session.Info
	trim := func() {
		slices.SortFunc(found, func(a, b session.Info) int { return b.LastUsedAt.Compare(a.LastUsedAt) })
		found = found[:min(len(found), limit)]
	}
	err := d.sessions.Each(ctx, tenant, func(info session.Info) bool {
		if wanted(&info) {
			found = append(found, info)
		}
		if len(found) >= 2*limit {
			trim()
		}
		return true
	})
	trim()
	return found, err
}
