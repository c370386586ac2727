package session

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

// A checkpoint holds no processes. It lists those that were running, so that
// whoever uses a sandbox made from it is told, and cannot take a new one for an old.

const (
	maxRetired  = 256
	whyNotSaved = "a pause, a fork or a restore keeps no processes"
)

// noteProcesses spares a session with no term the search, since it can have none.
func (c *capture) noteProcesses(box *sandbox) error {
	if c.record.Term == nil {
		return nil
	}
	running, err := box.guest.ListBackground(c.ctx)
	if err != nil {
		return err
	}
	c.meta.Running, c.meta.Lost = newest(running), c.record.Sandbox.Lost
	return nil
}

func newest(pids []int) []int { return pids[max(0, len(pids)-maxRetired):] }

// lostProcesses are those of a sandbox that is made from the checkpoint.
func (src *source) lostProcesses() *store.Lost {
	if len(src.Running) == 0 {
		return src.Lost
	}
	var earlier store.Lost
	if src.Lost != nil {
		earlier = *src.Lost
	}
	return &store.Lost{Retired: newest(slices.Concat(earlier.Retired, src.Running)), Untold: newest(slices.Concat(earlier.Untold, src.Running))}
}

// leftBehind is what a checkpoint lacks, besides variables.
func (src *source) leftBehind() []Skipped {
	if len(src.Running) == 0 {
		return src.SkippedFiles
	}
	return append([]Skipped{{Name: "background commands with " + describePIDs(src.Running), Reason: whyNotSaved}}, src.SkippedFiles...)
}

func describePIDs(pids []int) string {
	var names []string
	for _, pid := range pids[:min(len(pids), maxNamed)] {
		names = append(names, strconv.Itoa(pid))
	}
	switch list := strings.Join(names, ", "); {
	case len(pids) == 1:
		return "pid " + list
	case len(pids) > maxNamed:
		return fmt.Sprintf("pids %s and %d more", list, len(pids)-maxNamed)
	default:
		return "pids " + list
	}
}

func retiredPIDs(record *store.Record) []int {
	if record.Sandbox == nil || record.Sandbox.Lost == nil {
		return nil
	}
	return record.Sandbox.Lost.Retired
}

// tellLostProcesses gives its notice once.
func (s *session) tellLostProcesses() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.record.Sandbox
	if before == nil || before.Lost == nil || len(before.Lost.Untold) == 0 {
		return ""
	}
	told := *before
	told.Lost = &store.Lost{Retired: before.Lost.Retired}
	s.record.Sandbox = &told
	s.saveSoonLocked()
	return fmt.Sprintf("Background commands no longer run (%s): %s. Start them again.", describePIDs(before.Lost.Untold), whyNotSaved)
}

// explainPID says why a process is unknown, if a checkpoint left it behind.
func (s *session) explainPID(which guest.Process, err error) error {
	if record := s.snapshot(); guest.HasCode(err, guest.CodeUnknownCommand) && slices.Contains(retiredPIDs(&record), which.PID) {
		return &guest.Error{Code: guest.CodeUnknownCommand, Message: fmt.Sprintf("the command with the pid %d no longer runs: %s", which.PID, whyNotSaved)}
	}
	return err
}
