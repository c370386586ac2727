package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest/tlsdoor"
)

const (
	connectTimeout   = 3 * time.Second
	handshakeTimeout = 8 * time.Second
	// StatusLag is how long a pod's status may take to show that its container has died.
	// [Runtime.Dial] waits up to that long to learn the cause.
	StatusLag = 30 * time.Second
)

// errNoRoute is silence from the pod's address, where even a dead guest would get a refusal.
var errNoRoute = errors.New("nothing answers at the pod's address")

// Dial opens a byte stream to the sandbox's guest, once each has shown the other
// a key that comes from the secret. The context bounds only the dial, and
// closing the stream ends any Read or Write in progress.
//
// It returns [container.ErrStopped] if [Runtime.Revive] can bring the sandbox
// back, even if the kubelet has restarted its container already, and
// [container.ErrGone] if nothing can.
func (r *Runtime) Dial(ctx context.Context, id, secret string) (io.ReadWriteCloser, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	var stream net.Conn
	var failure error
	began := time.Now()
	_, err := r.api.await(ctx, r.podName(id), func(pod *core.Pod) (bool, error) {
		if err := whyGone(pod); err != nil {
			return false, err
		}
		if stream, failure = attach(ctx, pod, secret); failure == nil {
			return true, nil
		}
		// These may be the first sign of a death that the status will explain.
		unexplained := errors.Is(failure, errUnexplained) || errors.Is(failure, errRefused)
		if unexplained && time.Since(began) < StatusLag {
			return false, nil
		}
		return false, failure
	})
	if failure != nil && ctx.Err() != nil {
		err = errors.Join(failure, ctx.Err()) // The API server is not to blame.
	}
	if err != nil {
		return nil, fmt.Errorf("dial the sandbox: %w", err)
	}
	return stream, nil
}

var (
	errUnexplained = fmt.Errorf("%w: its container has restarted", container.ErrStopped)
	errRefused     = errors.New("the pod's address refuses connections")
)

func attach(ctx context.Context, pod *core.Pod, secret string) (net.Conn, error) {
	status := guestStatus(pod)
	if status.State.Running == nil {
		return nil, whyStopped(pod)
	}
	conn, answer, err := knock(ctx, pod, secret, tlsdoor.Attach)
	switch {
	case errors.Is(err, errNoRoute), errors.Is(err, errRefused):
		// Some networks block by refusing. A restart would mend nothing, and would cost the
		// session its variables once the network is back. The kubelet restarts a deaf guest.
		return nil, cmp.Or(whyNodeLost(pod), fmt.Errorf("%w: %w", container.ErrUnavailable, err))
	case err != nil:
		return nil, cmp.Or(whyNodeLost(pod), err)
	case answer == tlsdoor.Granted:
		return conn, nil
	}
	_ = conn.Close()
	if status.RestartCount == 0 {
		return nil, errUnexplained
	}
	return nil, whyStopped(pod)
}

func knock(ctx context.Context, pod *core.Pod, secret string, purpose tlsdoor.Purpose) (net.Conn, tlsdoor.Answer, error) {
	if pod.Status.PodIP == "" { // To the dialer, that would mean this machine.
		return nil, 0, errRefused
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	dialer := net.Dialer{Timeout: connectTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(tlsdoor.Port)))
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, 0, fmt.Errorf("%w: %w", errRefused, err)
	case err != nil:
		return nil, 0, fmt.Errorf("%w: %w", errNoRoute, err)
	}
	return tlsdoor.Knock(ctx, conn, secret, purpose)
}
