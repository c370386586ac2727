package api

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Urgent calls have a lane of their own, so that a tenant at its limits can
// still stop its work. It is this much wider than the other.
const (
	urgentExtraRate     = 100
	urgentExtraRequests = 64
)

const maxRetryAfter = time.Hour

// Rate is how often a tenant may call one replica. The zero Rate is no limit.
type Rate struct {
	PerSecond float64
	Burst     int // 0 is two seconds' worth
}

// allowance is what a tenant is using. It outlasts a change of its keys and limits.
type allowance struct{ usual, urgent lane }

func (a *allowance) setRate(r Rate) {
	a.usual.setRate(r)
	if r.PerSecond > 0 {
		r = Rate{PerSecond: r.PerSecond + urgentExtraRate}
	}
	a.urgent.setRate(r)
}

type lane struct {
	mu     sync.Mutex
	open   int
	bucket *rate.Limiter // nil if there is no limit
}

func (l *lane) setRate(r Rate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	burst := cmp.Or(r.Burst, int(min(math.Ceil(2*r.PerSecond), math.MaxInt32)))
	switch {
	case r.PerSecond <= 0:
		l.bucket = nil
	case l.bucket == nil:
		l.bucket = rate.NewLimiter(rate.Limit(r.PerSecond), burst)
	default:
		l.bucket.SetLimit(rate.Limit(r.PerSecond))
		l.bucket.SetBurst(burst)
	}
}

// enter takes one of most places, or says how long to wait. A refusal costs nothing.
func (l *lane) enter(most int) (time.Duration, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open >= most {
		return time.Second, NewProblem(http.StatusTooManyRequests, "too_many_requests",
			"This tenant has %d calls and streams open, which is the limit. Wait for one to end; the operator sets --max-requests.", l.open)
	}
	if now := time.Now(); l.bucket != nil && !l.bucket.AllowN(now, 1) {
		perSecond := float64(l.bucket.Limit())
		seconds := min(max(1, math.Ceil((1-l.bucket.TokensAt(now))/perSecond)), maxRetryAfter.Seconds())
		return time.Duration(seconds) * time.Second, NewProblem(http.StatusTooManyRequests, "rate_limited",
			"This tenant is over its rate limit of %g calls a second. Try again in %.0f s.", perSecond, seconds)
	}
	l.open++
	return 0, nil
}

func (l *lane) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open--
}

func (l *lane) inUse() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open
}

// Admit charges a request to its tenant's rate, and counts it as open until its
// handler returns. Routes that find their own key call it once they know the
// caller; [Server.Handle] does it for the rest. No request is charged twice,
// here or on the replica that it is forwarded to.
func (s *Server) Admit(r *http.Request, caller Caller) error {
	return admit(callOf(r), caller, &s.Keys.allowanceOf(caller.Name).usual, s.maxRequests())
}

// AdmitUrgent is [Server.Admit] for a request that must work when its tenant
// is at a limit, such as one that stops a cell.
func (s *Server) AdmitUrgent(r *http.Request, caller Caller) error {
	return admit(callOf(r), caller, &s.Keys.allowanceOf(caller.Name).urgent, s.maxRequests()+urgentExtraRequests)
}

func (s *Server) maxRequests() int {
	return cmp.Or(s.Limits.Requests, math.MaxInt32-urgentExtraRequests)
}

func admit(c *call, caller Caller, lane *lane, most int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tenant = caller.Name
	if c.fromPeer || c.lane != nil {
		return nil
	}
	wait, err := lane.enter(most)
	if err != nil {
		c.retryAfter = max(c.retryAfter, wait)
		return err
	}
	c.lane = lane
	return nil
}

// ChargedApart makes each request that a handler sends its own server under ctx
// a call of its own, where it would be part of the handler's.
func ChargedApart(ctx context.Context) context.Context { return context.WithValue(ctx, callKey{}, nil) }

// Charge takes one call from a tenant's rate for work that has no request of
// its own, such as a cell on an open websocket.
func (s *Server) Charge(tenant string) error {
	lane := &s.Keys.allowanceOf(tenant).usual
	_, err := lane.enter(math.MaxInt)
	if err == nil {
		lane.leave()
	}
	return err
}
