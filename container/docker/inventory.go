package docker

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types"
	api "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/dockerapi"
)

// List returns this deployment's sandboxes in order of id, including those of
// which only volumes are left.
func (r *Runtime) List(ctx context.Context) ([]container.Info, error) {
	ours := filters.NewArgs(filters.Arg("label", labelDeployment+"="+r.opts.Deployment))
	volumes, err := r.engine.VolumeList(ctx, volume.ListOptions{Filters: ours})
	if err != nil {
		return nil, dockerapi.Wrap("list volumes", err)
	}
	containers, err := r.engine.ContainerList(ctx, api.ListOptions{All: true, Filters: ours})
	if err != nil {
		return nil, dockerapi.Wrap("list containers", err)
	}

	byID := make(map[string]container.Info)
	add := func(labels map[string]string, created time.Time, running bool) {
		if id, ok := r.sandboxOf(labels); ok {
			origin := container.Origin{Store: labels[labelStore], Replica: labels[labelReplica]}
			byID[id] = container.Info{ID: id, Origin: origin, Created: created, Running: running}
		}
	}
	for _, v := range volumes.Volumes {
		created, _ := time.Parse(time.RFC3339, v.CreatedAt) // Some drivers give none, which reads as long ago.
		add(v.Labels, created, false)
	}
	for _, c := range containers {
		add(c.Labels, time.Unix(c.Created, 0), c.State == api.StateRunning)
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b container.Info) int { return strings.Compare(a.ID, b.ID) }), nil
}

// DiskUsage returns the bytes in each sandbox's volumes, by id, leaving out any
// that the engine cannot measure. The engine walks all its volumes, so this is slow.
func (r *Runtime) DiskUsage(ctx context.Context) (map[string]int64, error) {
	// Older engines measure for one caller at a time, and say so only in words.
	busy := func(err error) bool { return strings.Contains(err.Error(), "already running") }
	var measured types.DiskUsage
	err := whileBusy(ctx, busy, func() (err error) {
		measured, err = r.engine.DiskUsage(ctx, types.DiskUsageOptions{Types: []types.DiskUsageObject{types.VolumeObject}})
		return err
	})
	if err != nil {
		return nil, dockerapi.Wrap("measure volumes", err)
	}
	usage := make(map[string]int64)
	for _, v := range measured.Volumes {
		if id, ok := r.sandboxOf(v.Labels); ok && v.UsageData != nil && v.UsageData.Size >= 0 {
			usage[id] += v.UsageData.Size
		}
	}
	return usage, nil
}

func (r *Runtime) sandboxOf(labels map[string]string) (id string, ours bool) {
	id = labels[labelSandbox]
	return id, labels[labelDeployment] == r.opts.Deployment && validID.MatchString(id)
}
