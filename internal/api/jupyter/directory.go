package jupyter

import (
	"cmp"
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

const maxKnownKernels = 4096

// A kernel's id is its session's kernel_id. An alias adds a random suffix, which
// Jupyter's own pattern allows, and is kept in the session's record.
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

func (k kernelRef) names(info *session.Info) bool {
	return info.KernelID == k.original().id && (!k.isAlias() || slices.Contains(info.Aliases, k.id))
}

// directory finds the thread of a kernel. It may forget any: that costs a walk through the store.
type directory struct {
	sessions *session.Manager

	mu      sync.Mutex
	threads map[kernelRef]session.ThreadID
}

func newDirectory(sessions *session.Manager) *directory {
	return &directory{sessions: sessions, threads: map[kernelRef]session.ThreadID{}}
}

// resolve returns the thread that had the kernel, and may have been deleted since.
func (d *directory) resolve(ctx context.Context, tenant session.Tenant, id string) (session.ThreadID, error) {
	if !idPattern.MatchString(id) {
		return "", errNoKernel
	}
	ref := kernelRef{tenant.Name, id}.original()
	d.mu.Lock()
	thread := d.threads[ref]
	d.mu.Unlock()
	if thread != "" {
		return thread, nil
	}
	err := d.sessions.Each(ctx, tenant, func(info session.Info) bool {
		if info.KernelID == ref.id {
			thread = info.ID
		}
		return thread == ""
	})
	if thread == "" {
		return "", cmp.Or(err, error(errNoKernel))
	}
	d.note(ref, thread)
	return thread, nil
}

func (d *directory) note(ref kernelRef, thread session.ThreadID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for victim := range d.threads {
		if len(d.threads) < maxKnownKernels {
			break
		}
		delete(d.threads, victim)
	}
	d.threads[ref.original()] = thread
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
