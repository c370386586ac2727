package e2e

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

type poolCounts struct{ Ready, Target, Active int }

type poolReport struct {
	poolCounts
	Profiles map[string]poolCounts
}

func awaitPool(c harness.Client, want poolCounts) (report poolReport) {
	c.T.Helper()
	harness.Eventually(c.T, fmt.Sprintf("the pool is %+v", want), func() bool {
		report = harness.Decode[poolReport](c.Get("/v1/pool"))
		return report.poolCounts == want
	})
	return report
}

func TestPool(t *testing.T) {
	t.Parallel()
	const config = `profiles: {warm: {pool: 1, startup: "edition = %d; print('unseen'); open('/tmp/starts', 'a').write('x')"}}`
	d := harness.StartWith(t, harness.Options{Config: fmt.Sprintf(config, 1), Env: noCheckpoints})
	c := d.Client(t)
	warm := func(env harness.JSON) harness.JSON {
		return harness.JSON{"session": harness.JSON{"profile": "warm", "env": env}}
	}
	report := awaitPool(c, poolCounts{Ready: 1, Target: 1})
	assert.Equal(t, map[string]poolCounts{"default": {}, "warm": {Ready: 1, Target: 1}}, report.Profiles)
	spares := d.Containers(t)
	require.Len(t, spares, 1)
	assert.Equal(t, "x", harness.Docker(t, "exec", spares[0], "cat", "/tmp/starts"), "the start-up code has not run")

	// A session gets the spare as it is, and its own env.
	first := d.Session(t)
	assert.Equal(t, "RETURN VALUE:\n(1, 'x')", first.Run("edition, open('/tmp/starts').read()", warm(harness.JSON{"TOKEN": "first"})).Text)
	assert.Equal(t, spares[0], plantState(first).Container())
	assertEnv(first, "first")
	first.Post("/restart", nil).Want(200)
	assertEnv(first, "first")
	assert.Equal(t, "1", first.Eval("edition"))
	awaitPool(c, poolCounts{Ready: 1, Target: 1, Active: 1})

	// Two who race for one spare do not share it, and neither gets a used one.
	first.Delete()
	second, third := d.Session(t), d.Session(t)
	const look = "import os; os.listdir(), os.environ.get('TOKEN'), edition"
	for _, call := range []*harness.Call{second.BeginRun(look, warm(nil)), third.BeginRun(look, warm(nil))} {
		assert.Equal(t, "RETURN VALUE:\n([], None, 1)", call.Wait().Reply().Text)
	}
	used := []string{second.Container(), third.Container()}
	assert.NotEqual(t, used[0], used[1])
	assert.NotContains(t, used, spares[0])

	// A change of profile replaces the spare, and leaves sessions alone.
	awaitPool(c, poolCounts{Ready: 1, Target: 1, Active: 2})
	outdated := slices.DeleteFunc(d.Containers(t), func(name string) bool { return slices.Contains(used, name) })
	require.Len(t, outdated, 1)
	d.Reload(t, fmt.Sprintf(config, 2))
	harness.Eventually(t, "the outdated spare is gone", func() bool { return !slices.Contains(d.Containers(t), outdated[0]) })
	awaitPool(c, poolCounts{Ready: 1, Target: 1, Active: 2})
	fourth := d.Session(t)
	assert.Equal(t, "2", fourth.OK("edition", warm(nil)).Result)
	assert.Equal(t, "1", second.Eval("edition"))

	// The next spare is ready or on its way. Either way it goes with the daemon.
	used = append(used, fourth.Container())
	d.Stop(t)
	d.AwaitSandboxes(t, used...)
}

func TestAProfileThatCannotStartDoesNotHoldUpAnother(t *testing.T) {
	t.Parallel()
	d := harness.StartWith(t, harness.Options{Config: `profiles: {broken: {pool: 1, isolation: no-such-runtime}, warm: {pool: 2}}`})
	awaitPool(d.Client(t), poolCounts{Ready: 2, Target: 3})
	d.AwaitLog(t, `(?s)could not fill the pool" profile=broken.*could not fill the pool" profile=broken`)
}

func TestSparesFollowTheirImage(t *testing.T) {
	t.Parallel()
	image := harness.Image(t)
	tag := "kernelboxd-test:" + strings.ToLower(rand.Text())
	harness.Docker(t, "tag", image, tag)
	t.Cleanup(func() { harness.Docker(t, "rmi", "--force", tag) })
	d := harness.Start(t, "--image", tag, "--pool=1", "--reap-interval=200ms")
	awaitPool(d.Client(t), poolCounts{Ready: 1, Target: 1})
	outdated := d.Containers(t)[0]

	draft := harness.Docker(t, "create", image)
	harness.Docker(t, "commit", "--change", "ENV EDITION=2", draft, tag)
	harness.Docker(t, "rm", "--volumes", draft)
	harness.Eventually(t, "the outdated spare is gone", func() bool { return !slices.Contains(d.Containers(t), outdated) })
	assert.Equal(t, "'2'", d.Session(t).Eval("import os; os.environ['EDITION']"))
}
