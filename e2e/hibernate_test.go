package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

func TestAnIdleSessionHibernatesAndWakes(t *testing.T) {
	t.Parallel()
	harness.OnEachStore(t, harness.Options{Flags: []string{onlyWhenAsked}}, func(t *testing.T, d *harness.Daemon) {
		s := d.Session(t)
		s.OK("import os; os.mkdir('in'); os.chdir('in'); os.environ['SET'] = 'by a cell'; kept = 7; open('a.txt', 'w').write('one')")
		s.Put(harness.JSON{"idle_ttl": 0.2}).Want(http.StatusOK)
		s.AwaitStatus("hibernated")
		d.AwaitSandboxes(t)
		d.Kill(t)
		d.Resume(t)

		for _, read := range []string{"", "/executions", "/checkpoints", "/notebook"} {
			s.Get(s.Path(read)).Want(http.StatusOK)
		}
		s.Get(s.Path("/usage")).Problem(http.StatusConflict, "session_hibernated")
		s.Put(harness.JSON{"env": harness.JSON{"A": "b"}}).Problem(http.StatusConflict, "session_conflict")
		assert.Empty(t, d.Containers(t), "no read wakes it")

		reply := s.OK("kept, os.getcwd(), os.environ['SET']", harness.JSON{"session": harness.JSON{"idle_ttl": 3600}})
		assert.Equal(t, []string{"kept", "RETURN VALUE:\n(7, '/workspace/in', 'by a cell')"}, []string{reply.State, reply.Text})

		s.OK("numbers = (n for n in range(3))")
		assert.Equal(t, "hibernated", harness.Decode[harness.Info](s.Post("/hibernate", nil)).Status)
		assert.Equal(t, "one", s.Download("in/a.txt"), "a file call wakes it")
		s.Post("/hibernate", nil).Want(http.StatusOK)
		assert.Equal(t, "one", s.Command("cat in/a.txt").Output, "and so does a command")
		reply = s.OK("kept")
		assert.Equal(t, []string{"restored", "7"}, []string{reply.State, reply.Result})
		assert.Contains(t, reply.Text, "Not restored: numbers (")
		assert.Equal(t, "RETURN VALUE:\n7", s.OK("kept").Text, "the notice comes once")
	})
}

func TestTheLeastRecentlyUsedSessionMakesRoom(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, onlyWhenAsked, "--max-sessions=2", "--max-checkpoint-bytes=1m")
	a, b, c := d.Session(t), d.Session(t), d.Session(t)
	a.OK("name = 'a'")
	b.OK("name = 'b'")
	a.OK("name")
	c.OK("name = 'c'")
	assert.Equal(t, []string{"idle", "hibernated"}, []string{a.Info().Status, b.Info().Status})

	reply := a.OK("import os; big = os.urandom(2 << 20)", harness.JSON{"checkpoint": true})
	assert.Contains(t, reply.Text, "No checkpoint was taken: the checkpoint is too large: the limit is 1 MiB.")
	assert.Contains(t, a.Post("/hibernate", nil).Problem(http.StatusRequestEntityTooLarge, "checkpoint_too_large"), "--max-checkpoint-bytes")
	held, release := c.Hold("", "name")
	b.BeginRun("name").Wait().Problem(http.StatusServiceUnavailable, "at_capacity") // a cannot be saved, and c is busy
	release()
	assert.Equal(t, "'c'", held.Wait().Reply().Result)

	assert.Equal(t, "RETURN VALUE:\n'b'", b.OK("name").Text)
	assert.Equal(t, []string{"idle", "hibernated"}, []string{a.Info().Status, c.Info().Status})
	assert.Equal(t, "2097152", a.Eval("len(big)"))

	a.Put(harness.JSON{"idle_ttl": 0.2}).Want(http.StatusOK)
	a.AwaitStatus("expired")
	reply = a.Run("name", harness.JSON{"session": harness.JSON{"idle_ttl": 3600}})
	assert.Equal(t, "lost", reply.State)
	assert.Contains(t, reply.Text, "Its state could not be saved: the checkpoint is too large")
}

func TestTimeLimitsEndAHibernatedSession(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, onlyWhenAsked)
	s := d.Session(t)
	s.OK("kept = 7")
	s.Post("/hibernate", nil).Want(http.StatusOK)
	s.Put(harness.JSON{"ttl": 0.001}).Want(http.StatusOK)
	s.AwaitStatus("expired")
	harness.Eventually(t, "its checkpoints to go", func() bool { return len(storedObjects(t, d, ".chunk")) == 0 })
	reply := s.Run("kept", harness.JSON{"session": harness.JSON{"ttl": 3600}})
	assert.Equal(t, []string{"lost", "NameError"}, []string{reply.State, reply.Error.Name})

	s.Post("/hibernate", nil).Want(http.StatusOK)
	d.Stop(t)
	d.Flags = append(d.Flags, "--retention=1ms")
	d.Resume(t)
	harness.Eventually(t, "retention to remove it", func() bool { return s.Get(s.Path("")).Status == http.StatusNotFound })
	assert.Empty(t, storedObjects(t, d, ".chunk"))
}
