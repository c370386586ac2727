// Package envd is the sandbox side of the E2B API: the processes and files that
// E2B's SDKs reach on port 49983.
package envd

import (
	"net/http"
	"path"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// Enter checks a request's token and calls serve with its sandbox's session, or
// has the replica that owns it answer. It returns its errors unwritten. A sandbox
// that is gone or paused is [session.ErrNotFound], [session.ErrExpired],
// [session.ErrHibernated], or an [api.Problem] with the status 502.
type Enter func(w http.ResponseWriter, r *http.Request, serve func(*session.Handle) error) error

type service struct {
	*api.Server
	enter Enter
}

const (
	processRPC    = "POST /process.Process/"
	filesystemRPC = "POST /filesystem.Filesystem/"
	healthRoute   = "GET /health"
	startRoute    = processRPC + "Start"
	inputRoute    = processRPC + "StreamInput"
	signalRoute   = processRPC + "SendSignal"
)

// Register adds the routes.
func Register(server *api.Server, enter Enter) {
	s := service{Server: server, enter: enter}
	s.plain(healthRoute, health)
	s.plain("GET /files", download)
	s.plain("POST /files", s.upload)

	streaming(s, startRoute, s.start)
	streaming(s, processRPC+"Connect", s.reconnect)
	s.stream(inputRoute, streamInput)
	unary(s, processRPC+"List", listProcesses)
	unary(s, processRPC+"SendInput", sendInput)
	unary(s, processRPC+"CloseStdin", closeStdin)
	unary(s, processRPC+"Update", resize)
	unary(s, signalRoute, sendSignal)

	unary(s, filesystemRPC+"Stat", stat)
	unary(s, filesystemRPC+"ListDir", listDir)
	unary(s, filesystemRPC+"MakeDir", makeDir)
	unary(s, filesystemRPC+"Move", move)
	unary(s, filesystemRPC+"Remove", remove)
	streaming(s, filesystemRPC+"WatchDir", s.watchDir)
	unary(s, filesystemRPC+"CreateWatcher", createWatcher)
	unary(s, filesystemRPC+"GetWatcherEvents", pollWatcher)
	unary(s, filesystemRPC+"RemoveWatcher", removeWatcher)
}

// Urgent reports whether a request must work when its tenant is at a limit: one
// that stops a command, or that an SDK makes to learn why another failed.
func Urgent(r *http.Request) bool { return r.Pattern == signalRoute || r.Pattern == healthRoute }

// plain adds a route that is not an RPC.
func (s service) plain(pattern string, serve func(http.ResponseWriter, *http.Request, *session.Handle) error) {
	s.HandlePublic(pattern, func(w http.ResponseWriter, r *http.Request) error {
		if err := s.asUser(w, r, func(h *session.Handle) error { return serve(w, r, h) }); err != nil {
			discardBody(w, r, err)
			s.failureOf(r, err).writePlain(w)
		}
		return nil
	})
}

// asUser is enter for a call that names no user, or the only one.
func (s service) asUser(w http.ResponseWriter, r *http.Request, serve func(*session.Handle) error) error {
	return s.enter(w, r, func(h *session.Handle) error {
		inHeader, _, _ := r.BasicAuth()
		for _, user := range []string{inHeader, r.URL.Query().Get("username")} {
			if user != "" && user != "user" && user != "sandbox_user" { // E2B's name for it, and ours
				return invalidArgument.errorf("kernelboxd cannot act as %.64q: a sandbox has one user, who is not root. "+
					"Leave the user out, and put what needs root in the profile's image.", user)
			}
		}
		return serve(h)
	})
}

func health(w http.ResponseWriter, _ *http.Request, _ *session.Handle) error {
	w.WriteHeader(http.StatusNoContent)
	return nil
}

const home = "/home/user"

// resolve makes a path absolute as E2B does, where the guest would start from /workspace.
func resolve(name string) string {
	if path.IsAbs(name) {
		return name
	}
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = name[1:]
	}
	return path.Join(home, name)
}
