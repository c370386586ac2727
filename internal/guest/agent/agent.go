//go:build linux

// Package agent is the server that runs as PID 1 of a sandbox. It supervises
// kernels and commands, moves files, and outlives both the daemon's connection
// and whatever a cell does to its own sandbox.
package agent

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	socketName = "@kernelbox-guest" // abstract, so that no cell can remove or replace it
	workspace  = "/workspace"
	home       = "/home/user"

	// Go aborts if it needs a thread when the pids are used up. So threads are
	// made first, and slow system calls are made by few goroutines at a time:
	// fileCalls, and one each to spawn, scan /proc, measure the disk and list changes.
	spareThreads = 11
	fileCalls    = 2
)

var volumes = []string{workspace, home, "/large_tool_results", "/conversation_history"}

type agent struct {
	secretDigest string
	pidLimit     int
	relayed      bool // daemons come through relays, which need pids
	python, bash string

	children *children
	memory   *memory
	disk     *disk
	changes  changes
	archives archives
	watchers watchers
	fileGate gate
	busy     chan struct{} // tells the monitor that a cell or command began
	starting sync.Mutex    // one kernel is spawned at a time

	thinnings atomic.Int64 // how often processes were killed to free pids

	mu        sync.Mutex // guards what follows, and the marked fields of kernels, cells and commands
	epoch     int64
	session   *session // nil when no daemon is attached
	kernels   map[string]*kernel
	commands  map[owner]*command
	programs  []*program // oldest first
	lastOwner owner
	history   history
	reported  int64         // the thinnings that a cell's outcome has told of
	began     chan struct{} // closed and replaced when a cell begins
}

// Serve runs the guest. It returns only if it cannot start.
func Serve(args []string) error {
	flags := flag.NewFlagSet("serve", flag.ContinueOnError)
	digest := flags.String("secret-sha256", "", "digest of the secret that a daemon must show")
	diskLimit := flags.Int64("disk", 0, "soft limit on the session's files, in bytes")
	pidLimit := flags.Int("pids", 0, "the sandbox's limit on processes and threads")
	keysFD := flags.Int("keys-fd", 0, "a descriptor that holds the keys with which to admit daemons over TCP")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if os.Getpid() != 1 {
		return errors.New("serve must be PID 1 of a sandbox, because it kills processes that it did not start")
	}
	if *digest == "" {
		return errors.New("serve needs --secret-sha256")
	}
	// Catching, unlike ignoring, is not inherited by children.
	signal.Notify(make(chan os.Signal, 1))
	a := &agent{
		secretDigest: *digest,
		pidLimit:     *pidLimit,
		relayed:      *keysFD == 0,
		python:       findProgram("python3"),
		bash:         findProgram("bash"),
		children:     newChildren(),
		memory:       findMemory(),
		disk:         newDisk(*diskLimit, volumes),
		fileGate:     make(gate, fileCalls),
		busy:         make(chan struct{}, 1),
		kernels:      map[string]*kernel{},
		commands:     map[owner]*command{},
		began:        make(chan struct{}),
	}
	if err := harden(spareThreads); err != nil {
		return err
	}
	if *keysFD != 0 {
		if err := a.openNetDoor(*keysFD); err != nil {
			return err
		}
	}
	return a.serve()
}

func (a *agent) serve() error {
	proxy, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(proxyAddress))
	if err != nil {
		return fmt.Errorf("open the proxy port: %w", err)
	}
	door, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketName})
	if err != nil {
		return fmt.Errorf("listen for relays: %w", err)
	}
	go a.monitor()
	go a.acceptEgress(proxy)
	a.acceptRelays(door)
	return nil
}

// harden puts this process's memory, descriptors and OOM score out of reach of
// others with its uid, and makes every thread that it will need.
func harden(threads int) error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become non-dumpable: %w", err)
	}
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(50)
	var locked sync.WaitGroup
	locked.Add(threads)
	for range threads {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread() // the runtime keeps an idle thread for ever
			locked.Done()
			locked.Wait()
		}()
	}
	locked.Wait()
	return nil
}

// gate bounds how many goroutines do something at once.
type gate chan struct{}

func (g gate) enter() (leave func()) {
	g <- struct{}{}
	return func() { <-g }
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
