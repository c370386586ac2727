package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	// forwardedHeader has a value for each hop. A session with no sandbox changes
	// hands between calls, so a second hop is fair; more means replicas that disagree.
	forwardedHeader = "Kernelbox-Forwarded"
	maxHops         = 3
	// peerHeader proves that a replica sent the request, which forwardedHeader does not.
	peerHeader = "Kernelbox-Peer"
)

// vouch marks a request to another replica as part of the call that r is.
func (s *Server) vouch(header http.Header, r *http.Request) {
	header.Add(forwardedHeader, "1")
	header.Set(peerHeader, s.Keys.peerProof())
	header.Set(RequestIDHeader, RequestID(r))
}

// AskOwner sends the owner a request of our own, with the key of r, and returns its status.
func (s *Server) AskOwner(r *http.Request, owner store.Replica, method, path string) (int, error) {
	ctx, cancel := s.whileAlive(r.Context(), owner)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, owner.URL+path, nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", r.Header.Get("Authorization"))
	return s.ask(request, r)
}

func (s *Server) ask(request, cause *http.Request) (int, error) {
	s.vouch(request.Header, cause)
	response, err := s.peers.RoundTrip(request)
	if s.countForward(cause, err); err != nil {
		return 0, peerError(err)
	}
	return response.StatusCode, response.Body.Close()
}

// Broadcast repeats a client's request, whose body has been read, to every other
// replica that can be reached. It does nothing with one that is itself a repeat.
func (s *Server) Broadcast(r *http.Request, body []byte) error {
	if r.Header.Get(forwardedHeader) != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), 2*peerDialTimeout)
	defer cancel()
	peers, err := s.Sessions.Peers(ctx)
	var calls sync.WaitGroup
	for _, peer := range peers {
		calls.Go(func() {
			// Not r.RequestURI, which may be a whole URL, and would then run on into the peer's name.
			request, err := http.NewRequestWithContext(ctx, r.Method, peer.URL+r.URL.RequestURI(), bytes.NewReader(body)) //nolint:gosec // the caller's part begins with a slash
			if err == nil {
				request.Header = r.Header.Clone()
				_, err = s.ask(request, r)
			}
			if err != nil {
				s.Log.Warn("could not reach a replica", "request_id", RequestID(r), "replica", peer.URL, "err", err)
			}
		})
	}
	calls.Wait()
	return err
}

func (s *Server) countForward(r *http.Request, err error) {
	switch {
	case err == nil, r.Context().Err() != nil:
		s.Metrics.Forwarded("ok")
	case errors.Is(err, errOwnerUnreachable):
		s.Metrics.Forwarded("unreachable")
	default:
		s.Metrics.Forwarded("lost")
	}
}

func peerError(err error) error {
	if errors.Is(err, errOwnerUnreachable) {
		return fmt.Errorf("%w: %w", ownerUnavailable("It cannot be reached; check its --advertise-url and its certificate."), err)
	}
	return fmt.Errorf("%w: %w", ownerUnavailable("It went away during the call, which may have taken effect. Repeat it with the same idempotency key."), err)
}

func ownerUnavailable(why string) *Problem {
	return NewProblem(http.StatusServiceUnavailable, "owner_unavailable", "Another replica owns this session. %s", why)
}

// whileAlive ends a call to a replica that has stalled, and so would never answer.
func (s *Server) whileAlive(ctx context.Context, replica store.Replica) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		_ = s.Sessions.AwaitDeath(ctx, replica)
	}()
	return ctx, func() {
		cancel()
		<-done
	}
}
