package kubernetes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const (
	probePort = 7481
	// probeLifetime is the age at which a probe's pod counts as left behind.
	probeLifetime = 10 * time.Minute
	// policyPatience is how long a policy may take to apply to a running pod.
	policyPatience = 5 * time.Second
	// blockedRounds in a row are needed, so that a lost packet does not pass for a policy.
	blockedRounds  = 3
	controlMisses  = 5
	probeRoundTime = 250 * time.Millisecond // at least
)

var (
	// ErrPolicyUnenforced means that a sandbox reached the network.
	ErrPolicyUnenforced = errors.New("sandboxes can reach the network")
	// ErrPolicyUnproven means that the probe ran and could tell nothing.
	ErrPolicyUnproven = errors.New("the network policy cannot be checked")
)

// ProbePolicy finds out whether sandboxes are cut off from the network. A sandbox
// like spec tries to connect to a port of this process, and must fail. A control
// must succeed: a pod on the same node that differs only in its role label.
//
// It returns how long the sandbox still got through after it had started. If it
// did, [Runtime.Create] from then on holds each pod back for longer than that,
// since a connection that a cell opened early would outlast the policy. Errors
// other than [ErrPolicyUnenforced] and [ErrPolicyUnproven] mean that the probe did not run.
func (r *Runtime) ProbePolicy(ctx context.Context, spec container.Spec) (late time.Duration, err error) {
	// The control comes first, so that the sandbox is tried as early in its life as a cell could.
	control, err := r.startProbe(ctx, spec, roleControl, "")
	if err != nil {
		return 0, fmt.Errorf("start the probe's control: %w", err)
	}
	defer control.remove(ctx)
	target, err := listenForProbes(control.daemon)
	if err != nil {
		return 0, err
	}
	defer target.close()
	sandbox, err := r.startProbe(ctx, spec, roleSandbox, control.pod.Spec.NodeName)
	if err != nil {
		return 0, fmt.Errorf("start the probe's sandbox: %w", err)
	}
	defer sandbox.remove(ctx)
	late, err = judgePolicy(ctx, target.Addr(),
		func() (bool, error) { return sandbox.reaches(ctx, target) },
		func() (bool, error) { return control.reaches(ctx, target) })
	if late > 0 {
		r.hold.Store(int64(late + policyPatience))
	}
	return late, err
}

func judgePolicy(ctx context.Context, target net.Addr, sandbox, control func() (reached bool, _ error)) (late time.Duration, _ error) {
	began := time.Now()
	for blocked, misses := 0, 0; blocked < blockedRounds; {
		escaped, err := sandbox()
		if err != nil {
			return 0, err
		}
		if escaped {
			if blocked, late = 0, time.Since(began); late > policyPatience {
				return 0, fmt.Errorf("%w: one connected to the daemon at %s", ErrPolicyUnenforced, target)
			}
		} else if reachable, err := control(); err != nil {
			return 0, err
		} else if reachable {
			blocked++
		} else if blocked, misses = 0, misses+1; misses == controlMisses {
			return 0, fmt.Errorf("%w: even a pod labelled %s=%s cannot connect to the daemon at %s", ErrPolicyUnproven, labelRole, roleControl, target)
		}
		if !pause(ctx, probeRoundTime) {
			return 0, ctx.Err()
		}
	}
	return late, nil
}

// RemoveOldProbes cleans up, as far as it can, after a daemon that was killed as it probed.
func (r *Runtime) RemoveOldProbes(ctx context.Context) {
	pods, _ := r.api.pods(ctx, r.selector(labelProbe))
	for _, pod := range pods {
		if time.Since(pod.CreationTimestamp.Time) > probeLifetime {
			_ = r.api.delete(ctx, pod.Name)
		}
	}
}

// probe is a sandbox that no session has, and that [Runtime.List] leaves out.
type probe struct {
	runtime *Runtime
	pod     *core.Pod
	guest   *guest.Client
	daemon  net.IP // this process's address towards the pod
}

func (r *Runtime) startProbe(ctx context.Context, spec container.Spec, role, node string) (*probe, error) {
	spec.Secret = rand.Text()
	spec.ID, spec.GuestArgs = guest.Digest(rand.Text())[:20], guest.Args(spec.Secret, spec.Limits)
	if err := checkSpec(spec); err != nil {
		return nil, err
	}
	pod := r.pod(spec)
	maps.Copy(pod.Labels, map[string]string{labelRole: role, labelProbe: "true"})
	pod.Spec.ActiveDeadlineSeconds = new(int64(probeLifetime.Seconds()))
	if node != "" {
		onNode := core.NodeSelectorRequirement{Key: "metadata.name", Operator: core.NodeSelectorOpIn, Values: []string{node}}
		pod.Spec.Affinity = &core.Affinity{NodeAffinity: &core.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &core.NodeSelector{
			NodeSelectorTerms: []core.NodeSelectorTerm{{MatchFields: []core.NodeSelectorRequirement{onNode}}},
		}}}
	}
	pod, err := r.launch(ctx, pod, spec.Secret)
	if err != nil {
		return nil, err
	}
	p := &probe{runtime: r, pod: pod}
	conn, err := attach(ctx, pod, spec.Secret)
	if err == nil {
		p.daemon = conn.LocalAddr().(*net.TCPAddr).IP
		p.guest, err = guest.Attach(ctx, conn, guest.Options{Secret: spec.Secret})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("attach to the pod: %w", err), r.undo(ctx, pod.Name))
	}
	return p, nil
}

func (p *probe) remove(ctx context.Context) {
	_ = p.guest.Close()
	_ = p.runtime.undo(ctx, p.pod.Name) // If that fails, RemoveOldProbes will.
}

// Only a failure to connect counts as blocked. Any other shows as neither word.
const probeScript = `python3 -IS -c '
import socket, sys
try:
    conn = socket.create_connection(sys.argv[1:], timeout=1)
except OSError:
    print("blocked")
else:
    conn.settimeout(10)
    print(conn.makefile().read(100))
' "$HOST" "$PORT"`

// reaches tries the target as a cell would.
func (p *probe) reaches(ctx context.Context, target *probeTarget) (bool, error) {
	address := target.Addr().(*net.TCPAddr)
	env := map[string]string{"HOST": address.IP.String(), "PORT": strconv.Itoa(address.Port)}
	var output strings.Builder
	_, err := p.guest.RunCommand(ctx, guest.Command{Script: probeScript, Env: env, Timeout: time.Minute}, func(_ bool, data []byte) {
		output.Write(data[:min(len(data), 1<<10-output.Len())])
	})
	switch said := strings.TrimSpace(output.String()); {
	case err != nil:
		return false, fmt.Errorf("run the probe: %w", err)
	case said == "blocked", said == target.token:
		return said == target.token, nil
	default:
		return false, fmt.Errorf("%w: the probe neither was blocked nor reached the daemon at %s; it said %q", ErrPolicyUnproven, address, said)
	}
}

// probeTarget tells each caller a token, which shows that it reached this process and no other.
type probeTarget struct {
	net.Listener
	token   string
	serving sync.WaitGroup
}

func listenForProbes(ip net.IP) (*probeTarget, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip, Port: probePort})
	if err != nil { // Another daemon on this machine may be probing.
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: ip})
	}
	if err != nil {
		return nil, fmt.Errorf("listen for the probe: %w", err)
	}
	t := &probeTarget{Listener: listener, token: rand.Text()}
	t.serving.Go(func() {
		for conn, err := t.Accept(); err == nil; conn, err = t.Accept() {
			_, _ = io.WriteString(conn, t.token)
			_ = conn.Close()
		}
	})
	return t, nil
}

func (t *probeTarget) close() {
	_ = t.Close()
	t.serving.Wait()
}
