package harness

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// process is one run of a daemon.
type process struct {
	cmd     *exec.Cmd
	url     string
	awaited atomic.Bool
}

func (d *Daemon) launch() error {
	cmd, err := d.command()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(d.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stderr = log
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p := &process{cmd: cmd}
	defer p.watchdog().Stop()
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	var listening bool
	if p.url, listening = strings.CutPrefix(strings.TrimSpace(line), "kernelboxd is listening on "); !listening {
		return errors.Join(fmt.Errorf("the daemon did not start: %s%s", line, tail(d.Log(), 4<<10)), p.await())
	}
	d.process.Store(p)
	return nil
}

func (d *Daemon) command() (*exec.Cmd, error) {
	args := []string{"serve", "--listen", "127.0.0.1:0", "--data-dir", d.DataDir, "--deployment", d.Deployment}
	if d.Config != "" {
		if err := d.writeConfig(); err != nil {
			return nil, err
		}
		args = append(args, "--config", d.configPath())
	}
	build := binary
	if d.Plain {
		build = plainBinary
	}
	cmd, err := kernelboxd(build, append(args, d.Flags...)...)
	if err != nil {
		return nil, err
	}
	// In the environment, where a test's own flag beats them. The number of
	// sessions would otherwise depend on the machine's memory, and a cell's success on its speed.
	cmd.Env = append(os.Environ(), "KERNELBOX_API_KEY="+d.Key, "KERNELBOX_POOL=0", "KERNELBOX_MAX_SESSIONS=100", "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, "KERNELBOX_TIMEOUT="+Patience.String())
	cmd.Env = append(cmd.Env, d.Env...)
	return cmd, nil
}

// watchdog ends a daemon that hangs, and has it log its goroutines.
func (p *process) watchdog() *time.Timer {
	return time.AfterFunc(Patience, func() { _ = p.cmd.Process.Signal(syscall.SIGQUIT) })
}

func (p *process) await() error {
	p.awaited.Store(true)
	defer p.watchdog().Stop()
	if err := p.cmd.Wait(); err != nil {
		return fmt.Errorf("the daemon ended: %w", err)
	}
	return nil
}

func (d *Daemon) logPath() string { return filepath.Join(d.dir, "log") }

// Log is all that the daemon has logged, over all its runs.
func (d *Daemon) Log() string {
	log, _ := os.ReadFile(d.logPath()) // there is none before the first run
	return string(log)
}

// AwaitLog waits for a line of the log that matches the regular expression.
func (d *Daemon) AwaitLog(t testing.TB, pattern string) {
	t.Helper()
	line := regexp.MustCompile(pattern)
	Eventually(t, "the log matches "+pattern, func() bool { return line.MatchString(d.Log()) })
}

var disaster = regexp.MustCompile(`(?m)^WARNING: DATA RACE|^panic: |^fatal error: |^SIGQUIT|http: panic serving`)

func (d *Daemon) checkLog() error {
	log := d.Log()
	if at := disaster.FindStringIndex(log); at != nil {
		return fmt.Errorf("in the daemon's log:\n%.12000s", log[at[0]:])
	}
	return nil
}

func tail(text string, size int) string { return text[max(0, len(text)-size):] }

// PeakMemory is the most bytes that the daemon has had resident. It needs Linux.
func (d *Daemon) PeakMemory(t testing.TB) int64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID()))
	require.NoError(t, err)
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	_, err = fmt.Sscan(line, &kibibytes)
	require.NoError(t, err)
	return kibibytes << 10
}

// CLI returns a kernelboxd command that talks to the daemon.
func (d *Daemon) CLI(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Binary(t), args...)
	cmd.Env = append(os.Environ(), "KERNELBOX_URL="+d.URL(), "KERNELBOX_API_KEY="+d.Key, "GORACE=atexit_sleep_ms=0")
	return cmd
}
