package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// inventory is what the store says is ours.
type inventory struct {
	storeID  string          // empty if the store was not read
	recorded map[string]bool // the sandboxes of live sessions
	locked   bool            // a running daemon holds the embedded store
	absent   bool            // the embedded store has yet to be made
}

func (c *checkup) checkStore(ctx context.Context) inventory {
	name, remedy := "Redis", "Start Redis, or correct --redis-url."
	if c.Config.RedisURL == "" {
		name, remedy = c.Config.StorePath(), "Make the file readable and writable for this user, restore it from a backup, or set another --data-dir."
		if _, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) {
			c.Report(absentFinding("store", name, "Set --data-dir to a directory that this user can write to."))
			return inventory{absent: true}
		}
	}
	inv, err := c.readStore(ctx)
	switch {
	case err == nil:
		c.Report(Finding{Verdict: OK, Subject: "store", Detail: fmt.Sprintf("%s; live sessions: %d", name, len(inv.recorded))})
	case c.Config.RedisURL == "" && isLocked(name):
		c.Report(Finding{Verdict: OK, Subject: "store", Detail: name + " is in use by a running daemon"})
		inv.locked = true
	default:
		c.Report(Finding{Fail, "store", err.Error(), remedy})
	}
	return inv
}

// readStore does all that needs the store and lets go of it, since no daemon can start while the file is open.
func (c *checkup) readStore(ctx context.Context) (inventory, error) {
	s, err := c.OpenStore()
	if err != nil {
		return inventory{}, err
	}
	defer s.Close()
	bounded, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	id, err := s.ID(bounded)
	if err != nil {
		return inventory{}, err
	}
	live, err := s.Live(bounded)
	if err != nil {
		return inventory{}, err
	}
	inv := inventory{storeID: id, recorded: map[string]bool{}}
	for _, record := range live {
		inv.recorded[record.Sandbox.ID] = true
	}
	c.checkStrayCheckpoints(ctx, s) // each of its many calls has its own bound
	return inv, nil
}

func isLocked(path string) bool {
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: time.Millisecond})
	if err == nil {
		_ = db.Close()
	}
	return errors.Is(err, bolterrors.ErrTimeout)
}

// absentFinding tries a write in the nearest directory that exists, and makes no other.
func absentFinding(subject, path, remedy string) Finding {
	dir := filepath.Dir(path)
	probe, err := os.CreateTemp(dir, ".doctor-*")
	for errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		if _, err := os.Stat(dir); err == nil {
			break
		}
		dir = filepath.Dir(dir)
		probe, err = os.CreateTemp(dir, ".doctor-*")
	}
	if err == nil {
		err = errors.Join(probe.Close(), os.Remove(probe.Name()))
	}
	if err != nil {
		return Finding{Fail, subject, fmt.Sprintf("%s cannot be made: %v", path, err), remedy}
	}
	return Finding{Verdict: OK, Subject: subject, Detail: path + " will be made when serve first runs"}
}
