package faults

import (
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/checkpoint/s3test"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	onlyWhenAsked = "--checkpoint-delay=1h"
	// steadyLeases keeps a session with its owner, however slow the machine is.
	steadyLeases = "--lease-ttl=10m"
)

func keyed(key string) harness.JSON { return harness.JSON{"idempotency_key": key} }

func TestAnyReplicaAnswers(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, harness.Options{Flags: []string{steadyLeases, onlyWhenAsked}})
	atOwner, s := c.thread(0, "t"), c.thread(1, "t")
	first := atOwner.OK("x = 1", keyed("k"))
	lease := c.lease("t")

	replay := s.OK("x = 1", keyed("k"))
	assert.Equal(t, []any{true, first.ExecutionID}, []any{replay.Replayed, replay.ExecutionID})
	s.BeginRun("x = 2", keyed("k")).Wait().Want(http.StatusConflict)
	large := strings.Repeat("0123456789", 300_000)
	s.Upload("large", large)
	assert.Equal(t, large, s.Download("large"))
	assert.Equal(t, "3000000\n", s.Command("wc -c <large").Stdout)
	for _, route := range []string{"", "/variables", "/executions", "/notebook", "/checkpoints", "/directory?path=."} {
		want := string(atOwner.Get(s.Path(route)).Want(http.StatusOK).Body)
		assert.JSONEq(t, withoutLastUse(t, want), withoutLastUse(t, string(s.Get(s.Path(route)).Want(http.StatusOK).Body)), route)
	}
	assert.Contains(t, string(s.Get("/v1/sessions").Want(http.StatusOK).Body), s.Info().KernelID)

	const endless = "print('begun', flush=True); import time; time.sleep(3000)"
	stream := s.Stream(http.MethodPost, s.Path("/execute"), harness.JSON{"code": endless, "timeout": 3600})
	stream.ExpectText("stdout", "begun\n")
	s.Post("/interrupt", nil).Want(http.StatusOK)
	var reply harness.Reply
	stream.Expect("reply", &reply)
	assert.Equal(t, "interrupted", reply.Status)

	stream = s.Stream(http.MethodPost, s.Path("/execute"), harness.JSON{"code": endless, "timeout": 3600})
	stream.ExpectText("stdout", "begun\n")
	stream.HangUp() // reaches the owner, or the next cell would never have its turn
	assert.Equal(t, "2", evalByWebsocket(s, "x + 1"))

	assert.Equal(t, lease, c.lease("t"), "the session stayed where it was")
	s.Delete()
	atOwner.Get(s.Path("")).Want(http.StatusNotFound)
	s.Daemon.AwaitSandboxes(t)
}

func withoutLastUse(t *testing.T, document string) string {
	t.Helper()
	var fields harness.JSON
	require.NoError(t, json.Unmarshal([]byte(document), &fields))
	delete(fields, "last_used_at")
	rest, err := json.Marshal(fields)
	require.NoError(t, err)
	return string(rest)
}

func evalByWebsocket(s *harness.Session, code string) string {
	s.T.Helper()
	address := "ws" + strings.TrimPrefix(s.Daemon.URL(), "http") + "/api/kernels/" + s.Info().KernelID + "/channels"
	conn, response, err := new(websocket.Dialer).Dial(address, http.Header{"Authorization": {"token " + s.Key}})
	require.NoError(s.T, err)
	defer response.Body.Close()
	defer conn.Close()
	require.NoError(s.T, conn.SetReadDeadline(time.Now().Add(harness.Patience)))
	require.NoError(s.T, conn.WriteJSON(harness.JSON{
		"channel": "shell", "parent_header": harness.JSON{}, "metadata": harness.JSON{}, "content": harness.JSON{"code": code},
		"header": harness.JSON{"msg_id": "m", "msg_type": "execute_request", "session": "s", "username": "", "version": "5.3"},
	}))
	for {
		var message struct {
			Content struct{ Data map[string]string }
		}
		require.NoError(s.T, conn.ReadJSON(&message))
		if result, isResult := message.Content.Data["text/plain"]; isResult {
			return result
		}
	}
}

// insist repeats a cell through 503s, as the clients do.
func insist(s *harness.Session, code, key string) harness.Reply {
	s.T.Helper()
	var response *harness.Response
	harness.Eventually(s.T, "the cell has a reply", func() bool {
		response = s.BeginRun(code, keyed(key)).Wait()
		return response.Status != http.StatusServiceUnavailable
	})
	return response.Reply()
}

func TestAFormerOwnerIsFenced(t *testing.T) {
	t.Parallel()
	options := harness.Options{Flags: []string{onlyWhenAsked}}
	c := startCluster(t, 1, options) // alone, or a late heartbeat could cost it the first cell
	insist(c.thread(0, "t"), "x = 1; unsaveable = (n for n in range(9))", "first")
	container := c.container("t")
	sides := func(owner *replica) (atOwner, atOther *harness.Session) {
		i := slices.Index(c.replicas, owner)
		return c.thread(i, "t"), c.thread(1-i, "t")
	}

	// Paused, it wakes with a memory in which the key is new.
	owner := c.replicas[0]
	owner.Signal(t, syscall.SIGSTOP)
	c.addReplica(options)
	atOld, atNew := sides(owner)
	c.awaitTakeover("t", owner)
	adopted := insist(atNew, "x += 10; x", "k")
	assert.Equal(t, []string{"kept", "RETURN VALUE:\n11"}, []string{adopted.State, adopted.Text})
	owner.Signal(t, syscall.SIGCONT)
	late := insist(atOld, "x += 10; x", "k")
	assert.Equal(t, []any{true, adopted.ExecutionID}, []any{late.Replayed, late.ExecutionID})

	// Cut off from Redis, it cannot learn of its loss, and the guest must refuse it.
	owner = c.owner("t")
	atOld, atNew = sides(owner)
	owner.link.Cut()
	c.awaitTakeover("t", owner)
	assert.Equal(t, "0", insist(atNew, "next(unsaveable)", "next").Result)
	// The command comes first: a cell that is sent before the stream is seen to be closed has an unknown outcome.
	atOld.BeginCommand("touch stale").Wait().Want(http.StatusServiceUnavailable)
	atOld.BeginRun("x = 'stale'").Wait().Want(http.StatusServiceUnavailable)
	atOld.Do(http.MethodDelete, atOld.Path(""), nil).Want(http.StatusServiceUnavailable)
	owner.link.Mend()

	assert.Equal(t, "RETURN VALUE:\n(11, 1, [])", insist(atOld, "import os; x, next(unsaveable), os.listdir()", "last").Text)
	owner.AwaitSandboxes(t, container)
}

func TestASessionOutlivesItsNode(t *testing.T) {
	t.Parallel()
	bucket := s3test.Start(t)
	c := startCluster(t, 1, harness.Options{Flags: []string{onlyWhenAsked, "--checkpoint-store", bucket.URL("e2e")}, Env: bucket.Env})
	node, s := c.replicas[0], c.thread(0, "t")
	s.OK("x = 1; open('f', 'w').write('saved')", harness.JSON{"checkpoint": true})
	unsaved := s.OK("x = 2", keyed("k"))
	c.awaitRecord("t", "has no running cell", func(record store.Record) bool { return record.Executions == 2 && record.Running == nil })

	node.Kill(t)
	harness.Docker(t, "rm", "--force", c.container("t"))
	harness.Docker(t, append([]string{"volume", "rm"}, node.Volumes(t)...)...)
	require.NoError(t, os.RemoveAll(node.DataDir))

	s = node.Replica(t).Client(t).Thread("t")
	reply := s.OK("x, open('f').read()")
	assert.Equal(t, []string{"restored", "(1, 'saved')"}, []string{reply.State, reply.Result})
	assert.Contains(t, reply.Text, "The effects of these later cells are lost: #2 `x = 2`.")
	assert.Equal(t, unsaved.ExecutionID, s.OK("x = 2", keyed("k")).ExecutionID, "a lost cell is not run again")
	assert.Equal(t, "RETURN VALUE:\n1", s.OK("x").Text)
}

func TestAQuotaHoldsAcrossReplicas(t *testing.T) {
	t.Parallel()
	const key = "acme-key-0123456789"
	c := startCluster(t, 3, harness.Options{
		Flags: []string{steadyLeases, onlyWhenAsked}, Config: "tenants: {acme: {keys: [" + key + "], max-sessions: 2}}",
	})
	thread := func(replica, id int) *harness.Session {
		return c.replicas[replica%len(c.replicas)].As(t, key).Thread(strconv.Itoa(id))
	}
	thread(0, 0).Get("/debug/heap").Problem(http.StatusForbidden, "operator_only")
	var calls []*harness.Call
	for id := range 12 {
		calls = append(calls, thread(id, id).BeginRun("1"))
	}
	var admitted []int
	for id, call := range calls {
		if call.Wait().Status == http.StatusOK {
			admitted = append(admitted, id)
		} else {
			call.Wait().Problem(http.StatusTooManyRequests, "quota_exceeded")
		}
	}
	require.Len(t, admitted, 2)
	assert.Len(t, c.replicas[0].Containers(t), 2)

	sleeper, other := admitted[0], admitted[0]+1
	thread(other, sleeper).Post("/hibernate", nil).Want(http.StatusOK)
	thread(other, 100).OK("1")
	thread(sleeper, sleeper).BeginRun("1").Wait().Problem(http.StatusTooManyRequests, "quota_exceeded")
	c.replicas[other%len(c.replicas)].Stop(t) // its sandboxes still count
	thread(sleeper, 101).BeginRun("1").Wait().Problem(http.StatusTooManyRequests, "quota_exceeded")
}
