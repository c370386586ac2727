package harness

import (
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

// Session is a thread id, which the daemon may or may not know.
type Session struct {
	Client
	ID string
}

// Thread addresses the given thread.
func (c Client) Thread(id string) *Session { return &Session{Client: c, ID: id} }

// Session addresses a new thread, and deletes it when the test ends.
func (d *Daemon) Session(t testing.TB) *Session {
	t.Helper()
	s := d.Client(t).Thread(rand.Text())
	t.Cleanup(func() {
		request := s.NewRequest(http.MethodDelete, s.Path(""), nil).WithContext(context.Background())
		if response, err := HTTP.Do(request); err == nil { // a stopped daemon's sandboxes are swept
			_ = response.Body.Close()
		}
	})
	return s
}

// Path returns the path of one of the session's routes, such as "/execute".
func (s *Session) Path(route string) string { return "/v1/sessions/" + url.PathEscape(s.ID) + route }

// FilePath returns the path of the route for a file.
func (s *Session) FilePath(path string) string { return s.Path("/files?path=" + url.QueryEscape(path)) }

// Post calls one of the session's routes.
func (s *Session) Post(route string, body any) *Response {
	s.T.Helper()
	return s.Do(http.MethodPost, s.Path(route), body)
}

// Put gets or creates the session.
func (s *Session) Put(options JSON) *Response {
	s.T.Helper()
	return s.Do(http.MethodPut, s.Path(""), merge(JSON{}, options))
}

// Delete removes the session.
func (s *Session) Delete() {
	s.T.Helper()
	s.Do(http.MethodDelete, s.Path(""), nil).Want(http.StatusNoContent)
}

// Info describes the session.
func (s *Session) Info() Info {
	s.T.Helper()
	return Decode[Info](s.Get(s.Path("")))
}

// AwaitStatus waits until the session exists and has the status.
func (s *Session) AwaitStatus(status string) {
	s.T.Helper()
	Eventually(s.T, "the session is "+status, func() bool {
		response := s.Get(s.Path(""))
		return response.Status == http.StatusOK && Decode[Info](response).Status == status
	})
}

// BeginRun sends a cell in the background. The fields are further ones of the request.
func (s *Session) BeginRun(code string, fields ...JSON) *Call {
	s.T.Helper()
	return s.Begin(http.MethodPost, s.Path("/execute"), merge(JSON{"code": code}, fields...))
}

// Run runs a cell, however it ends.
func (s *Session) Run(code string, fields ...JSON) Reply {
	s.T.Helper()
	return s.BeginRun(code, fields...).Wait().Reply()
}

// OK runs a cell that must succeed.
func (s *Session) OK(code string, fields ...JSON) Reply {
	s.T.Helper()
	reply := s.Run(code, fields...)
	require.Equal(s.T, "ok", reply.Status, reply.Text)
	return reply
}

// Eval returns the value of a cell that must succeed.
func (s *Session) Eval(code string) string {
	s.T.Helper()
	return s.OK(code).Result
}

// BeginCommand sends a command in the background.
func (s *Session) BeginCommand(script string, fields ...JSON) *Call {
	s.T.Helper()
	return s.Begin(http.MethodPost, s.Path("/commands"), merge(JSON{"command": script}, fields...))
}

// Command runs a command beside the kernel, however it ends.
func (s *Session) Command(script string, fields ...JSON) Command {
	s.T.Helper()
	return Decode[Command](s.BeginCommand(script, fields...).Wait())
}

// Upload writes a file.
func (s *Session) Upload(path string, content any) {
	s.T.Helper()
	s.Do(http.MethodPut, s.FilePath(path), content).Want(http.StatusOK)
}

// Download reads a file.
func (s *Session) Download(path string) string {
	s.T.Helper()
	return string(s.Get(s.FilePath(path)).Want(http.StatusOK).Body)
}

// AwaitFile waits until a file exists, which is how a running cell says where it is.
func (s *Session) AwaitFile(path string) {
	s.T.Helper()
	Eventually(s.T, path+" exists", func() bool { return s.Get(s.FilePath(path)).Status == http.StatusOK })
}

// Hold starts a cell that runs before, waits until it is released, and runs
// after. It returns once the cell is waiting.
func (s *Session) Hold(before, after string, fields ...JSON) (call *Call, release func()) {
	s.T.Helper()
	gate := "/tmp/gate-" + rand.Text()
	code := before + "\nimport os, time\nopen('" + gate + "', 'w').close()\nwhile os.path.exists('" + gate + "'): time.sleep(0.02)\n" + after
	call = s.BeginRun(code, merge(JSON{"timeout": Patience.Seconds()}, fields...))
	Eventually(s.T, "the cell is waiting", func() bool {
		if call.Done() {
			require.FailNow(s.T, "the cell ended early", "%s", call.Wait().Body)
		}
		return s.Get(s.FilePath(gate)).Status == http.StatusOK
	})
	return call, func() {
		s.T.Helper()
		s.Do(http.MethodDelete, s.FilePath(gate), nil).Want(http.StatusNoContent)
	}
}

func merge(into JSON, others ...JSON) JSON {
	for _, other := range others {
		maps.Copy(into, other)
	}
	return into
}
