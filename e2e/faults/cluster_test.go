package faults

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/store"
	"github.com/kernelboxd/kernelboxd/internal/store/redisstore"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

// cluster is replicas that share a Redis, the engine and a checkpoint store.
type cluster struct {
	t           testing.TB
	redis       *storetest.Redis
	replicas    []*replica
	checkpoints string // a directory

	// These look behind the daemons' backs.
	store *redisstore.Store
	raw   *redis.Client
}

// replica is a daemon, and its own way to Redis.
type replica struct {
	*harness.Daemon
	link *harness.Forwarder
}

// startCluster has a Redis that keeps every write it has answered, even if it is killed. That takes
// no fsync, which a busy disk can hold up for longer than a lease. The options' flags beat its own.
func startCluster(t testing.TB, size int, options harness.Options) *cluster {
	t.Helper()
	c := &cluster{t: t, redis: storetest.StartRedis(t, "--appendonly", "yes", "--appendfsync", "no", "--repl-diskless-sync-delay", "0"), checkpoints: t.TempDir()}
	for range size {
		c.addReplica(options)
	}
	var err error
	c.store, err = redisstore.Open(c.redis.URL, c.replicas[0].Deployment, nil)
	require.NoError(t, err)
	c.raw = redis.NewClient(&redis.Options{Addr: c.redis.Addr})
	t.Cleanup(func() { _, _ = c.store.Close(), c.raw.Close() })
	return c
}

func (c *cluster) addReplica(options harness.Options) {
	c.t.Helper()
	r := &replica{link: harness.Forward(c.t, "tcp", c.redis.Addr)}
	options.Flags = slices.Concat([]string{
		"--listen", ownLoopback() + ":0", "--redis-url", "redis://" + r.link.Addr, "--checkpoint-store", c.checkpoints,
		"--lease-ttl", "2s", "--reap-interval", "2s",
	}, options.Flags)
	if len(c.replicas) == 0 {
		r.Daemon = harness.StartWith(c.t, options)
	} else {
		r.Daemon = c.replicas[0].ReplicaWith(c.t, options)
	}
	c.replicas = append(c.replicas, r)
}

// ownLoopback keeps other tests off the address of a replica while it is down.
func ownLoopback() string {
	return fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250))
}

// resume starts a replica again: at its old address, where it is the same replica, or at a new one.
func (r *replica) resume(t testing.TB, sameAddress bool) {
	t.Helper()
	address := ownLoopback() + ":0"
	if sameAddress {
		address = strings.TrimPrefix(r.URL(), "http://")
	}
	r.Flags[slices.Index(r.Flags, "--listen")+1] = address
	r.Resume(t)
}

// owner waits until a living replica holds the operator's thread.
func (c *cluster) owner(thread string) (owner *replica) {
	c.t.Helper()
	harness.Eventually(c.t, "a replica owns "+thread, func() bool {
		owner = c.currentOwner(thread)
		return owner != nil
	})
	return owner
}

// awaitTakeover waits until another replica than this one holds the thread.
func (c *cluster) awaitTakeover(thread string, from *replica) {
	c.t.Helper()
	harness.Eventually(c.t, "another replica owns "+thread, func() bool {
		owner := c.currentOwner(thread)
		return owner != nil && owner != from
	})
}

func (c *cluster) currentOwner(thread string) *replica {
	_, id, _ := strings.Cut(c.lease(thread), " ")
	alive, _ := c.store.Replicas(c.t.Context()) // none while Redis does not answer
	for _, r := range c.replicas {
		if slices.Contains(alive, store.Replica{ID: id, URL: r.URL()}) {
			return r
		}
	}
	return nil
}

// lease is the epoch and the id of the thread's last owner.
func (c *cluster) lease(thread string) string {
	leases := "kernelboxd:{" + c.replicas[0].Deployment + "}:leases"
	return c.raw.HGet(c.t.Context(), leases, config.OperatorTenant+":"+url.QueryEscape(thread)).Val()
}

// awaitRecord waits until Redis has a record of the thread that meets the condition.
func (c *cluster) awaitRecord(thread, what string, condition func(store.Record) bool) (record store.Record) {
	c.t.Helper()
	harness.Eventually(c.t, "the record of "+thread+" "+what, func() bool {
		var err error
		record, err = c.store.Get(c.t.Context(), store.Key{Tenant: config.OperatorTenant, Thread: thread})
		return err == nil && condition(record)
	})
	return record
}

func (c *cluster) container(thread string) string {
	c.t.Helper()
	record := c.awaitRecord(thread, "has a sandbox", func(record store.Record) bool { return record.Sandbox != nil })
	return "kernelboxd-" + c.replicas[0].Deployment + "-" + record.Sandbox.ID
}

// thread addresses one of the operator's threads through a replica.
func (c *cluster) thread(replica int, id string) *harness.Session {
	return c.replicas[replica].Client(c.t).Thread(id)
}
