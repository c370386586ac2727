package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
	"github.com/kernelboxd/kernelboxd/internal/store/storetest"
)

const (
	notebookTenantKey = "acme+key/0123456789"
	notebookTenants   = "profiles: {small: {memory: 256m}, large: {memory: 512m}}\ntenants: {acme: {keys: ['" + notebookTenantKey + "'], profiles: [small, large]}}\n"
)

func TestJupyterKernelAPI(t *testing.T) {
	t.Parallel()
	const page = "https://app.example.com"
	d := harness.StartWith(t, harness.Options{Config: notebookTenants, Flags: []string{"--allow-origin", page, "--log-level", "debug"}})
	acme := d.As(t, notebookTenantKey)
	agent := acme.Thread("Sales/Q3 <b>é_%2F")
	agent.OK("x = 41")
	id := agent.Info().KernelID

	t.Run("AnAliasIsTheAgentsKernelAndDeletingItHarmsNothing", func(t *testing.T) {
		alias, other := aliasOf(agent), aliasOf(agent)
		assert.Regexp(t, `^\w+-\w+-\w+-\w+-\w+$`, alias)
		assert.Regexp(t, `^[a-z0-9_-]+$`, getKernel(acme, alias).Name)
		acme.Get("/api/kernelspecs/" + getKernel(acme, alias).Name).Want(http.StatusOK)
		n, bystander := dialNotebook(t, d.URL(), acme.Key, alias, "a"), dialNotebook(t, d.URL(), acme.Key, other, "a")
		assert.Equal(t, "42", n.eval("x += 1; x"))
		assert.Equal(t, 1, getKernel(acme, alias).Connections)
		assert.Contains(t, string(acme.Get("/api/kernels").Body), alias)

		n.begin("print('in', flush=True)\n" + waitForFile("detached") + "x += 1")
		n.awaitType("stream")
		assert.Equal(t, "busy", getKernel(acme, alias).ExecutionState)
		acme.Do(http.MethodDelete, "/api/kernels/"+alias, nil).Want(http.StatusNoContent)
		n.awaitStatuses("dead")
		assert.Contains(t, n.awaitClose(websocket.CloseNormalClosure), "goes on")
		acme.Get("/api/kernels/"+alias).Problem(http.StatusNotFound, "kernel_not_found")
		assert.NotContains(t, string(acme.Get("/api/kernels").Body), alias)
		agent.Upload("detached", "")
		assert.Equal(t, "43", bystander.eval("x"))

		acme.Do(http.MethodDelete, "/api/kernels/"+id, nil).Want(http.StatusNoContent)
		assert.Equal(t, "43", agent.Eval("x"))
	})

	t.Run("TheOldestAliasThatIsNotInUseMakesRoom", func(t *testing.T) {
		inUse, unused, spec := aliasOf(agent), aliasOf(agent), kernelspecs(acme)[agent.ID]
		n := dialNotebook(t, d.URL(), acme.Key, inUse, "a")
		for range 64 {
			startKernel(acme, spec)
		}
		assert.Len(t, harness.Decode[[]kernelModel](acme.Get("/api/kernels")), 65)
		acme.Get("/api/kernels/"+unused).Problem(http.StatusNotFound, "kernel_not_found")
		acme.Get("/api/kernels/"+id+"_invented").Problem(http.StatusNotFound, "kernel_not_found")
		assert.Equal(t, "43", n.eval("x"))
		assert.Equal(t, 1, getKernel(acme, inUse).Connections)
	})

	t.Run("APlainKernelIsASessionThatDeleteRemoves", func(t *testing.T) {
		before := d.Containers(t)
		kernel := startKernel(acme, kernelspecs(acme)["Python 3 (kernelboxd, large)"])
		assert.Equal(t, "python3-large", kernel.Name)
		assert.Len(t, kernelspecs(acme), 3, "two profiles and the agent's thread")
		sessions := harness.Decode[struct{ Sessions []harness.Info }](acme.Get("/v1/sessions?label=kernelboxd.kernelspec=python3-large")).Sessions
		require.Len(t, sessions, 1)
		assert.Equal(t, []string{"large", kernel.ID}, []string{sessions[0].Profile, sessions[0].KernelID})
		n := dialNotebook(t, d.URL(), acme.Key, kernel.ID, "")
		assert.Equal(t, "False", n.eval("'x' in globals()"))

		cell := n.begin("print('in', flush=True)\nwhile True: pass")
		n.awaitType("stream")
		acme.Do(http.MethodDelete, "/api/kernels/"+kernel.ID, nil).Want(http.StatusNoContent)
		assert.Equal(t, "The session was deleted.", n.finish(cell).failure["evalue"])
		n.awaitClose(websocket.CloseNormalClosure)
		acme.Get("/api/kernels/"+kernel.ID).Problem(http.StatusNotFound, "kernel_not_found")
		d.AwaitSandboxes(t, before...)
	})

	t.Run("NothingCrossesTenants", func(t *testing.T) {
		operator, spec := d.Client(t), kernelspecs(acme)[agent.ID]
		assert.JSONEq(t, "[]", string(operator.Get("/api/kernels").Body))
		assert.NotContains(t, kernelspecs(operator), agent.ID)
		for _, name := range []string{spec, "thread-_zz", "thread-", "julia"} {
			operator.Do(http.MethodPost, "/api/kernels", harness.JSON{"name": name}).Problem(http.StatusNotFound, "kernelspec_not_found")
		}
		for _, foreign := range []string{id, aliasOf(agent), "nonsense"} {
			operator.Do(http.MethodPost, "/api/kernels/"+foreign+"/restart", nil).Problem(http.StatusNotFound, "kernel_not_found")
			assert.Equal(t, http.StatusNotFound, handshake(t, channelsURL(d.URL(), foreign, "a")+"&token="+d.Key, nil).StatusCode)
		}
	})

	t.Run("KeysComeInThreeWaysAndAreNeverLogged", func(t *testing.T) {
		const protocol = "v1.token.websocket.jupyter.org"
		address, escaped := channelsURL(d.URL(), id, "keys"), url.QueryEscape(acme.Key)
		offer := func(key string) http.Header {
			return http.Header{"Sec-WebSocket-Protocol": {protocol + ", " + protocol + "." + key}}
		}
		assert.Equal(t, http.StatusSwitchingProtocols, handshake(t, address, http.Header{"Authorization": {"Bearer " + acme.Key}}).StatusCode)
		assert.Equal(t, http.StatusSwitchingProtocols, handshake(t, address+"&token="+escaped, nil).StatusCode)
		assert.Equal(t, protocol, handshake(t, address, offer(escaped)).Header.Get("Sec-WebSocket-Protocol"))
		d.As(t, "").Get("/api/kernels?token=" + escaped).Want(http.StatusOK)

		assert.Equal(t, http.StatusUnauthorized, handshake(t, address, nil).StatusCode)
		assert.Equal(t, http.StatusUnauthorized, handshake(t, address, offer("wrong")).StatusCode)
		assert.Contains(t, string(d.As(t, "").Get("/api/kernelspecs?token=wrong").Want(http.StatusUnauthorized).Body), `"message":"The daemon does not know`)
		assert.NotContains(t, d.Log(), "0123456789")
	})

	t.Run("OnlyListedOriginsAreAdmitted", func(t *testing.T) {
		for origin, status := range map[string]int{page: 101, d.URL(): 101, "https://other.example.com": 403, page + ".other.example": 403, "null": 403} {
			header := http.Header{"Origin": {origin}, "Authorization": {"token " + acme.Key}}
			assert.Equal(t, status, handshake(t, channelsURL(d.URL(), id, "origins"), header).StatusCode, origin)
		}
		from := func(c harness.Client, method, origin string) (int, string) {
			request := c.NewRequest(method, "/api/kernels", nil)
			request.Header.Set("Origin", origin)
			response, err := harness.HTTP.Do(request)
			require.NoError(t, err)
			defer response.Body.Close()
			return response.StatusCode, response.Header.Get("Access-Control-Allow-Origin")
		}
		status, allowed := from(d.As(t, ""), http.MethodOptions, page)
		assert.Equal(t, []any{http.StatusNoContent, page}, []any{status, allowed})
		status, allowed = from(acme, http.MethodGet, page)
		assert.Equal(t, []any{http.StatusOK, page}, []any{status, allowed})
		status, allowed = from(acme, http.MethodPost, "https://other.example.com")
		assert.Equal(t, []any{http.StatusForbidden, ""}, []any{status, allowed})
	})

	t.Run("ARevokedKeyLosesItsSockets", func(t *testing.T) {
		n := openNotebook(t, agent)
		d.Reload(t, strings.Replace(notebookTenants, notebookTenantKey, "another-key-of-acme", 1))
		n.begin("x = 0")
		assert.Contains(t, n.awaitClose(websocket.ClosePolicyViolation), "key")
		assert.Equal(t, "43", d.As(t, "another-key-of-acme").Thread(agent.ID).Eval("x"))
	})
}

func handshake(t *testing.T, address string, header http.Header) *http.Response {
	conn, response, err := new(websocket.Dialer).Dial(address, header)
	require.NotNil(t, response, err)
	if conn != nil {
		_ = conn.Close()
	}
	return response
}

func TestJupyterKernelIDsWorkOnAnyReplicaAndAfterARestart(t *testing.T) {
	t.Parallel()
	owner := harness.Start(t, "--redis-url", storetest.StartRedis(t).URL)
	other := owner.Replica(t)
	owner.Client(t).Thread("t").OK("x = 1")
	alias, deleted := aliasOf(owner.Client(t).Thread("t")), aliasOf(other.Client(t).Thread("t"))

	other.Client(t).Do(http.MethodDelete, "/api/kernels/"+deleted, nil).Want(http.StatusNoContent)
	assertAliases := func(d *harness.Daemon) {
		t.Helper()
		d.Client(t).Get("/api/kernels/" + deleted).Want(http.StatusNotFound)
		listed := harness.Decode[[]kernelModel](d.Client(t).Get("/api/kernels"))
		require.Len(t, listed, 2)
		assert.Equal(t, alias, listed[1].ID)
	}
	assertAliases(owner)
	assertAliases(other)
	forwarded, direct := dialNotebook(t, other.URL(), other.Key, alias, "a"), dialNotebook(t, owner.URL(), owner.Key, alias, "b")
	assert.Equal(t, "2", forwarded.eval("x += 1; x"))

	owner.Stop(t)
	assert.NotEmpty(t, direct.awaitClose(websocket.CloseServiceRestart))
	forwarded.awaitClose(websocket.CloseServiceRestart)
	assert.Equal(t, "3", dialNotebook(t, other.URL(), other.Key, alias, "a").eval("x += 1; x"))

	other.Stop(t)
	owner.Resume(t)
	assertAliases(owner)
	n := dialNotebook(t, owner.URL(), owner.Key, alias, "a")
	assert.Equal(t, "ipython", n.ask("shell", "kernel_info_request", harness.JSON{})["implementation"])
	assert.Equal(t, "3", n.eval("x"))
}

func TestJupyterShutdownLeavesTheCellRunningAndSaysSo(t *testing.T) {
	t.Parallel()
	d := harness.Start(t, "--drain-timeout", "1s")
	s := d.Client(t).Thread("t")
	s.OK("x = 1")
	n := openNotebook(t, s)
	running, queued := n.begin("print('in', flush=True)\n"+waitForFile("go")+"x = 2"), n.begin("x = 3")
	n.awaitType("stream")
	d.Stop(t)
	assert.Contains(t, n.finish(running).failure["evalue"], "shutting down")
	assert.Equal(t, "aborted", n.finish(queued).reply["status"])
	n.awaitClose(websocket.CloseServiceRestart)

	d.Resume(t)
	s.Upload("go", "")
	assert.Equal(t, "2", openNotebook(t, s).eval("x"))
}

func TestJupyterIdleNotebookLetsItsSessionRest(t *testing.T) {
	t.Parallel()
	for rest, flags := range map[string][]string{"hibernated": nil, "expired": {"--checkpoint-store", "off"}} {
		t.Run(rest, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t, flags...).Session(t)
			s.OK("x = 1")
			n := openNotebook(t, s)
			greet := func() {
				assert.Contains(t, n.ask("shell", "kernel_info_request", harness.JSON{}), "language_info")
				assert.Equal(t, "ok", n.ask("shell", "comm_info_request", harness.JSON{})["status"])
			}
			before := s.Info().LastUsedAt
			greet()
			assert.Equal(t, before, s.Info().LastUsedAt)

			// A widget's callback is use for as long as it runs.
			n.eval("import comm, time\nbutton = comm.create_comm('button', comm_id='button')\nbutton.on_msg(lambda _: (print('in', end='', flush=True), time.sleep(4), print('out')))")
			n.send("shell", "comm_msg", harness.JSON{"comm_id": "button", "data": harness.JSON{}})
			n.awaitType("stream")
			s.Put(harness.JSON{"idle_ttl": 1}).Want(http.StatusOK)
			assert.Contains(t, n.next().Content["text"], "out")
			n.awaitStatuses("restarting")
			// What JupyterLab does on hearing that.
			n = dialNotebook(t, s.Daemon.URL(), s.Key, s.Info().KernelID, n.sessionID)
			greet()
			n.send("shell", "comm_open", harness.JSON{"comm_id": "c", "target_name": "jupyter.widget.control", "data": harness.JSON{}})
			assert.Equal(t, "c", n.awaitType("comm_close").Content["comm_id"])
			assert.Equal(t, rest, s.Info().Status)

			cell := n.begin("'x' in globals()")
			n.awaitStatuses("starting", "idle")
			assert.Equal(t, map[string]string{"hibernated": "True", "expired": "False"}[rest], n.finish(cell).result)
		})
	}
}
