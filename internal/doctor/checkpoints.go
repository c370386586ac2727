package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// checkCheckpoints makes no directory, which under sudo would lock the daemon out of it.
func (c *checkup) checkCheckpoints(ctx context.Context) {
	const (
		subject = "checkpoints"
		remedy  = "Set --checkpoint-store to a directory or a bucket that this user can write to, or to off."
	)
	location := c.checkpointLocation()
	if location == "off" {
		c.Report(Finding{Warn, subject, "off, so an idle or crashed session loses its variables", "Set --checkpoint-store to keep them."})
		return
	}
	if dir, unmade := c.unmadeCheckpointDir(); unmade {
		c.Report(absentFinding(subject, dir, remedy))
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	checkpoints, err := c.Config.OpenCheckpoints()
	if err == nil {
		err = checkpoints.Ping(ctx)
	}
	if err != nil {
		c.Report(Finding{Fail, subject, err.Error(), remedy})
		return
	}
	c.Report(Finding{Verdict: OK, Subject: subject, Detail: location + " can be written to"})
}

func (c *checkup) checkpointLocation() string {
	return cmp.Or(c.Config.CheckpointStore, filepath.Join(c.Config.DataDir, "checkpoints"))
}

func (c *checkup) unmadeCheckpointDir() (dir string, unmade bool) {
	location := c.checkpointLocation()
	if strings.HasPrefix(location, "s3://") {
		return "", false
	}
	dir = filepath.Join(location, c.Config.Deployment)
	_, err := os.Stat(dir)
	return dir, errors.Is(err, fs.ErrNotExist)
}
