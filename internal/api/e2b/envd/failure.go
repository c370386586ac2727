package envd

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// kind is how the SDKs know an error, and so picks their exception: a Connect
// code, and the status for a route that is not an RPC.
type kind struct {
	code   string
	status int
}

var (
	invalidArgument = kind{"invalid_argument", http.StatusBadRequest}
	unauthenticated = kind{"unauthenticated", http.StatusUnauthorized}
	denied          = kind{"permission_denied", http.StatusForbidden}
	notFound        = kind{"not_found", http.StatusNotFound}
	alreadyExists   = kind{"already_exists", http.StatusConflict}
	unsupportedType = kind{"invalid_argument", http.StatusUnsupportedMediaType}
	unimplemented   = kind{"unimplemented", http.StatusNotImplemented}
	missedSome      = kind{"data_loss", http.StatusInternalServerError}
	rateLimited     = kind{"resource_exhausted", http.StatusTooManyRequests}
	noSpace         = kind{"failed_precondition", http.StatusInsufficientStorage}
	timedOut        = kind{"deadline_exceeded", http.StatusGatewayTimeout}
	// The SDKs take "unavailable" to mean that the sandbox has ended, and some
	// hide its message. So a fault that may pass is "aborted".
	gone    = kind{"unavailable", http.StatusBadGateway}
	aborted = kind{"aborted", http.StatusServiceUnavailable}
)

var kindsByStatus = map[int]kind{
	http.StatusBadRequest:            invalidArgument,
	http.StatusConflict:              invalidArgument,
	http.StatusRequestEntityTooLarge: invalidArgument,
	http.StatusUnprocessableEntity:   invalidArgument,
	http.StatusUnauthorized:          unauthenticated,
	http.StatusForbidden:             denied,
	http.StatusNotFound:              notFound,
	http.StatusTooManyRequests:       rateLimited,
	http.StatusInsufficientStorage:   noSpace,
	http.StatusBadGateway:            gone,
}

type failure struct {
	kind
	message string
}

func (f *failure) Error() string { return f.message }

func (k kind) errorf(format string, args ...any) *failure {
	return &failure{kind: k, message: fmt.Sprintf(format, args...)}
}

func (s service) failureOf(r *http.Request, err error) *failure {
	if known, ok := errors.AsType[*failure](err); ok {
		return known
	}
	if errors.Is(err, context.Canceled) && s.Closing().Err() != nil {
		err = session.ErrDraining
	}
	switch {
	case errors.Is(err, session.ErrNotFound), errors.Is(err, session.ErrExpired), errors.Is(err, session.ErrHibernated), errors.Is(err, session.ErrPaused):
		return gone.errorf("The sandbox was not found, or is paused") // the SDKs look for "was not found"
	case guest.HasCode(err, guest.CodeExists):
		return alreadyExists.errorf("%s", err)
	case guest.HasCode(err, guest.CodeOverflow):
		return missedSome.errorf("%s", err)
	case errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, session.ErrSandbox):
		return timedOut.errorf("The call ran out of time")
	}
	problem := s.ProblemOf(r, err)
	k, known := kindsByStatus[problem.Status]
	if !known {
		k = aborted
	}
	return k.errorf("%s", problem.Detail)
}

// paused ends a stream whose sandbox was paused under it.
func paused(what string) *failure {
	return gone.errorf("The sandbox was not found among the running ones: it was paused, which ended %s", what)
}

// cutOff reports whether a stream ended for the daemon's reasons, in a sandbox that may be well.
func (s service) cutOff(err error) bool {
	return errors.Is(err, guest.ErrDisconnected) || errors.Is(err, context.Canceled) && s.Closing().Err() != nil
}

func (f *failure) inConnect() any { return map[string]string{"code": f.code, "message": f.message} }

func (f *failure) writePlain(w http.ResponseWriter) {
	writeJSON(w, f.status, map[string]any{"code": f.status, "message": f.message})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	api.Write(w, status, "application/json", marshal(value))
}

func marshal(value any) []byte {
	data, err := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err) // only our own types come here
	}
	return data
}
