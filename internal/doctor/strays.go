package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kernelboxd/kernelboxd/container"
)

type sandboxRuntime interface {
	List(ctx context.Context) ([]container.Info, error)
	Remove(ctx context.Context, id string) error
}

// checkStrays looks for this deployment's sandboxes that belong to another
// store, which no daemon with these settings will ever adopt or remove.
func (c *checkup) checkStrays(ctx context.Context, runtime sandboxRuntime) {
	sandboxes, err := within(ctx, checkTimeout, runtime.List)
	inv := c.checkStore(ctx)
	if err != nil {
		c.Report(Finding{Fail, "strays", err.Error(), "Check the engine, and run doctor again."})
		return
	}
	if inv.storeID == "" && len(sandboxes) > 0 {
		c.reportUnjudged(inv, sandboxes)
		return
	}

	strays := slices.DeleteFunc(sandboxes, func(s container.Info) bool { return s.Origin.Store == inv.storeID || inv.recorded[s.ID] })
	switch {
	case len(strays) == 0:
		c.Report(Finding{Verdict: OK, Subject: "strays", Detail: "none"})
	case c.RemoveStrays:
		for _, s := range strays {
			c.Report(remove(ctx, runtime, s))
		}
	default:
		c.Report(Finding{
			Warn, "strays", "these sandboxes belong to another store:" + describe(strays),
			"Unless a daemon with another store uses the same --deployment, remove them and their files with --remove-strays.",
		})
	}
}

// reportUnjudged explains why strays cannot be told from live sessions.
func (c *checkup) reportUnjudged(inv inventory, sandboxes []container.Info) {
	f := Finding{Warn, "strays", "not checked, as the store could not be read", "Mend the store, and run doctor again."}
	switch {
	case inv.locked:
		f.Detail = "not checked, as only the running daemon can read the store"
		f.Remedy = "To check, stop the daemon, which leaves its sessions running, and run doctor again."
	case inv.absent:
		// Forgetting a flag looks just like losing the store, and must not cost anyone a session.
		f.Detail = "there is no store to account for these sandboxes:" + describe(sandboxes)
		f.Remedy = "Give doctor the daemon's --data-dir or --redis-url. If the store is lost, start and stop serve to make a new one, then use --remove-strays."
	}
	if c.RemoveStrays {
		f.Verdict, f.Detail = Fail, "nothing was removed; "+f.Detail
	}
	c.Report(f)
}

func remove(ctx context.Context, runtime sandboxRuntime, s container.Info) Finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := runtime.Remove(ctx, s.ID); err != nil {
		return Finding{Fail, "strays", fmt.Sprintf("did not remove %s: %v", s.ID, err), "Check the engine, and run doctor --remove-strays again."}
	}
	return Finding{Verdict: OK, Subject: "strays", Detail: "removed " + s.ID}
}

func describe(sandboxes []container.Info) string {
	var lines strings.Builder
	for _, s := range sandboxes {
		state := "stopped"
		if s.Running {
			state = "running"
		}
		fmt.Fprintf(&lines, "\n%s (%s, made %s, store %q)", s.ID, state, s.Created.UTC().Format(time.RFC3339), s.Origin.Store)
	}
	return lines.String()
}
