package envd

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/kernelboxd/kernelboxd/internal/api"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// The RPCs follow the Connect protocol with its JSON codec, which is all that the
// SDKs use. A library for it would need code generated from E2B's schemas.

const (
	unaryType       = "application/json"
	streamType      = "application/connect+json"
	maxMessageBytes = 8 << 20
)

type empty struct{}

// unary adds an RPC with one message each way.
func unary[Request, Reply any](s service, pattern string, serve func(context.Context, *session.Handle, *Request) (Reply, error)) {
	s.HandlePublic(pattern, func(w http.ResponseWriter, r *http.Request) error {
		err := s.rpc(w, r, unaryType, func(ctx context.Context, h *session.Handle) error {
			var request Request
			if err := readMessage(w, r, &request); err != nil {
				return err
			}
			reply, err := serve(ctx, h, &request)
			if err == nil {
				writeJSON(w, http.StatusOK, reply)
			}
			return err
		})
		if err != nil {
			discardBody(w, r, err)
			failure := s.failureOf(r, err)
			writeJSON(w, failure.status, failure.inConnect())
		}
		return nil
	})
}

// rpc checks the headers of any RPC, and serves it within its deadline.
func (s service) rpc(w http.ResponseWriter, r *http.Request, contentType string, serve func(context.Context, *session.Handle) error) error {
	return s.asUser(w, r, func(h *session.Handle) error {
		if given, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); given != contentType {
			return unsupportedType.errorf("This call takes %s, not %.64q.", contentType, given)
		}
		if coding := r.Header.Get("Content-Encoding"); coding != "" && coding != "identity" {
			return errCompressed
		}
		timeout, err := timeoutOf(r)
		if err != nil {
			return err
		}
		ctx := r.Context()
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		return serve(ctx, h)
	})
}

var errCompressed = unimplemented.errorf("kernelboxd takes no compressed messages.")

// timeoutOf is zero if there is none.
func timeoutOf(r *http.Request) (time.Duration, error) {
	const maxDigits = 10 // as the protocol has it
	text := r.Header.Get("Connect-Timeout-Ms")
	if text == "" {
		return 0, nil
	}
	milliseconds, err := strconv.ParseUint(text, 10, 64)
	if err != nil || len(text) > maxDigits {
		return 0, invalidArgument.errorf("The timeout must be a whole number of milliseconds, of at most %d digits, not %.32q.", maxDigits, text)
	}
	return time.Duration(milliseconds) * time.Millisecond, nil
}

func readMessage(w http.ResponseWriter, r *http.Request, into any) error {
	body, err := api.Body(w, r, "The message", maxMessageBytes)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return decode(data, into)
}

// decode takes names in both of protobuf's spellings. Unlike protobuf, it refuses
// one that it does not know, which a newer SDK would take to have been honoured.
func decode(data []byte, into any) error {
	err := json.Unmarshal(data, into, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true))
	if err == nil {
		return nil
	}
	wrong, wellFormed := errors.AsType[*json.SemanticError](err)
	switch {
	case !wellFormed:
		return invalidArgument.errorf("The message is not valid JSON: %.200s.", err)
	case errors.Is(err, json.ErrUnknownName):
		return invalidArgument.errorf("kernelboxd does not support the option %.64q.", wrong.JSONPointer.LastToken())
	default:
		return invalidArgument.errorf("The message has a value of the wrong type, or out of range, at %.64q.", wrong.JSONPointer)
	}
}

// discardTime is how long a refused caller may go on sending.
const discardTime = 10 * time.Second

// discardBody lets a caller finish sending. The SDKs read no answer before that,
// and would report a broken connection instead of its message.
func discardBody(w http.ResponseWriter, r *http.Request, refusal error) {
	if problem, ok := errors.AsType[*api.Problem](refusal); r.ContentLength == 0 || ok && problem.Status == http.StatusUnauthorized {
		return
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(discardTime))
	_, _ = io.Copy(io.Discard, r.Body)
}
