package session

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/internal/guest"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

const (
	causeRestarted    = "The session was restarted."
	causeUnresponsive = "The kernel stopped answering and was killed."
	causeSandboxStuck = "The sandbox stopped answering and was restarted."

	allKept       = "Variables and files were kept."
	variablesLost = "Variables and imports were lost; files were kept."
	allLost       = "Variables, imports and files were lost."

	// leftToCheckpoint stands until the session is woken, and more can be said.
	leftToCheckpoint = "Variables and files go back to the last checkpoint."

	maxRemarks = 5
)

// noteLoss records that the given kernel process is gone, unless that is known already.
func (s *session) noteLoss(run, cause string) {
	s.mu.Lock()
	record := &s.record
	fresh := run != "" && record.Sandbox != nil && record.Sandbox.KernelRun == run
	if fresh {
		record.Sandbox = withKernelRun(record.Sandbox, "")
		if record.Notice == nil || !record.Notice.FilesLost { // the greater loss stays
			record.Notice = &store.Notice{Cause: cause}
		}
		s.saveSoonLocked()
		s.announceDeathLocked()
	}
	s.mu.Unlock()
	if fresh {
		s.log.Info("kernel lost", "cause", cause)
		s.emit(Event{Type: EventKernelLost, Detail: cause})
	}
}

func whatIsLeft(notice *store.Notice) string {
	switch {
	case notice == nil:
		return allKept
	case notice.Left != "":
		return notice.Left
	case notice.FilesLost:
		return allLost
	default:
		return variablesLost
	}
}

func stateAfter(notice *store.Notice) State {
	if notice == nil {
		return StateKept
	}
	return cmp.Or(State(notice.State), StateLost)
}

// inBrief is what a cell's error says is left after a loss; the notice has the rest.
func inBrief(record *store.Record) string {
	switch {
	case record.Hibernated:
		return leftToCheckpoint
	case record.Sandbox == nil:
		return allLost
	case stateAfter(record.Notice) == StateRestored:
		return "Variables were restored from the last checkpoint; files were kept."
	default:
		return variablesLost
	}
}

// exitCause says why the given kernel process ended, as far as exit shows.
func exitCause(exit *guest.Exit, run string, limits container.Limits) string {
	switch {
	case exit == nil || exit.Run != run:
		return "The sandbox was restarted."
	case exit.Killed == guest.StopRestart:
		return causeRestarted
	case exit.Killed == guest.StopDisk:
		return fmt.Sprintf("The kernel was killed for writing past the disk limit of %s.", describeBytes(limits.Disk))
	case exit.Killed == guest.StopPIDs:
		return fmt.Sprintf("The kernel was killed for using up the limit of %d processes and threads.", limits.PIDs)
	case exit.Killed != "":
		return "The kernel was killed because a cell would not stop."
	case exit.OOM:
		return fmt.Sprintf("The kernel ran out of memory and was killed (the memory limit is %s).", describeBytes(limits.Memory))
	case exit.Signal != "":
		return fmt.Sprintf("The kernel was killed by the signal %.20s.", exit.Signal)
	default:
		return fmt.Sprintf("The kernel exited with exit code %d.", exit.Code)
	}
}

// remark adds a sentence to the next reply's notice.
func (s *session) remark(sentence string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remarkLocked(sentence)
}

func (s *session) remarkLocked(sentence string) {
	if len(s.remarks) < maxRemarks && !slices.Contains(s.remarks, sentence) {
		s.remarks = append(s.remarks, sentence)
	}
}

// noteRefusal tells the model of a refused host itself, since many programs hide a proxy's answer.
func (s *session) noteRefusal(_, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cell != nil && s.cell.source == sourceAPI {
		s.remarkLocked("Network access was refused: " + reason + ".")
	}
}

func describeBytes(n int64) string {
	return units.CustomSize("%.4g %s", float64(n), 1024, []string{"B", "KiB", "MiB", "GiB", "TiB"})
}

// describeDuration gives "2s" or "30m", without time.Duration's trailing zeros.
func describeDuration(d time.Duration) string {
	if d < 2*time.Minute {
		return strconv.FormatFloat(d.Seconds(), 'f', -1, 64) + "s"
	}
	text := d.Round(time.Second).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
