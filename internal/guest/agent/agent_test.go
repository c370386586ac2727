//go:build linux

package agent

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestACellsProcesses(t *testing.T) {
	const ours, command = owner(2), owner(3)
	k := &kernel{agent: &agent{children: &children{}}, owner: ours, child: &child{pid: 10}}
	c := &cell{kernel: k, beganTicks: 100, earlier: []int{1, 5, 10, 20, 30, 40}}
	processes := map[string]process{
		"guest":                  {pid: 1},
		"relay":                  {pid: 5},
		"later relay":            {pid: 50, start: 101},
		"kernel":                 {pid: 10, parent: 1, group: 10, session: 10, mark: ours},
		"earlier":                {pid: 20, parent: 10, group: 10, session: 10, mark: ours},
		"earlier's child":        {pid: 51, parent: 20, group: 51, session: 51, mark: ours, start: 101},
		"in a dead one's group":  {pid: 52, parent: 1, group: 30, session: 10, mark: ours, start: 101},
		"a command's orphan":     {pid: 53, parent: 1, group: 53, session: 53, mark: command, start: 101},
		"zombie":                 {pid: 54, parent: 10, group: 10, session: 10, mark: ours, start: 101, dead: true},
		"victim: child":          {pid: 55, parent: 10, group: 10, session: 10, mark: ours, start: 101},
		"victim: daemon":         {pid: 56, parent: 1, group: 56, session: 56, mark: ours, start: 101},
		"victim: unmarked":       {pid: 57, parent: 1, group: 57, session: 57, start: 101},
		"victim: recycled a pid": {pid: 40, parent: 10, group: 10, session: 10, mark: ours, start: 101},
	}
	all := table{}
	for _, p := range processes {
		all[p.pid] = p
	}
	picked := c.processes(all)
	for name, p := range processes {
		if strings.HasPrefix(name, "victim") {
			assert.Contains(t, picked, p, name)
		} else {
			assert.NotContains(t, picked, p, name)
		}
	}
}

func TestOverlongLinesAreSkipped(t *testing.T) {
	const limit = 40_000
	fits := strings.Repeat("b", limit-1) + "\n"
	var lines []string
	eachLine(strings.NewReader("a\nx"+fits+fits+strings.Repeat("x", 1<<20)+"\nc\nunfinished"), limit, func(line []byte) {
		lines = append(lines, string(line))
	})
	assert.Equal(t, []string{"a\n", fits, "c\n"}, lines)
}

func TestHistoryForgetsTheOldest(t *testing.T) {
	var h history
	for i := range maxRecords + 1 {
		h.add(&record{cellKey: cellKey{id: strconv.Itoa(i)}, reply: []byte("{}")})
	}
	assert.Nil(t, h.find(cellKey{id: "0"}))
	assert.NotNil(t, h.find(cellKey{id: "1"}))
	h.add(&record{outputs: make([]byte, maxRecordBytes)})
	assert.Len(t, h.records, 1)
}

func TestKillsAreReadFromEitherCgroupVersion(t *testing.T) {
	for _, content := range []string{"oom_kill_disable 0\nunder_oom 0\noom_kill 3\n", "max 9\noom 1\noom_kill 3\noom_group_kill 0\n"} {
		m := memory{events: filepath.Join(t.TempDir(), "events")}
		require.NoError(t, os.WriteFile(m.events, []byte(content), 0o600))
		assert.EqualValues(t, 3, m.kills())
	}
}
