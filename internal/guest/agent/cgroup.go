//go:build linux

package agent

import (
	"os"
	"strconv"
	"strings"
	"sync/atomic"
)

const cgroupRoot = "/sys/fs/cgroup/"

// memory reads the sandbox's memory cgroup, of either version.
type memory struct {
	usage, stat, events string // paths
	cacheKey            string // of reclaimable page cache, in stat
	lastKills           atomic.Int64
}

func findMemory() *memory {
	if _, err := os.Stat(cgroupRoot + "memory.current"); err == nil {
		return &memory{usage: cgroupRoot + "memory.current", stat: cgroupRoot + "memory.stat", events: cgroupRoot + "memory.events", cacheKey: "inactive_file"}
	}
	const v1 = cgroupRoot + "memory/memory."
	return &memory{usage: v1 + "usage_in_bytes", stat: v1 + "stat", events: v1 + "oom_control", cacheKey: "total_inactive_file"}
}

// kills counts the processes that were ever killed for memory.
func (m *memory) kills() int64 {
	n := keyedNumber(readSmall(m.events), "oom_kill")
	m.lastKills.Store(n)
	return n
}

func (m *memory) used() int64 {
	if usage := number(readSmall(m.usage)); usage > 0 {
		return max(usage-keyedNumber(readSmall(m.stat), m.cacheKey), 0)
	}
	var pages int64
	for _, p := range scan() {
		pages += p.pages
	}
	return pages * int64(os.Getpagesize())
}

// countPIDs counts as the limit does: threads and zombies too.
func countPIDs() int {
	for _, path := range []string{cgroupRoot + "pids.current", cgroupRoot + "pids/pids.current"} {
		if n := number(readSmall(path)); n > 0 {
			return int(n)
		}
	}
	total := 0
	for _, p := range scan() {
		total += p.threads
	}
	return total
}

func number(text []byte) int64 {
	n, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return n
}

// keyedNumber finds the line "key N". It gives 0 if there is none.
func keyedNumber(text []byte, key string) int64 {
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			return number([]byte(value))
		}
	}
	return 0
}
