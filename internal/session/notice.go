package session

import (
	"cmp"
	"fmt"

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
)

// noteLoss records that the given kernel process is gone, unless that is known already.
func (s *session) noteLoss(run, cause string) {
	s.mu.Lock()
	record := &s.record
	fresh := run != "" && record.Sandbox != nil && record.Sandbox.KernelRun == run
	if fresh {
		record.Sandbox, s.lostRun = withKernelRun(record.Sandbox, ""), run
		record.Saved.FilesOnly = record.Saved.FilesOnly || cause == causeRestarted
		record.Notice = following(record.Notice, store.Notice{Cause: cause})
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
	if State(notice.EarlierState) == StateLost {
		return StateLost
	}
	if state := ownState(notice); state != StateRewound || notice.Earlier == "" {
		return state
	}
	return StateRestored
}

func ownState(notice *store.Notice) State { return cmp.Or(State(notice.State), StateLost) }

// maxEarlier is how many characters a notice keeps about the losses before its own.
const maxEarlier = 1500

// following returns a new notice that does not let an untold one be forgotten.
func following(untold *store.Notice, next store.Notice) *store.Notice {
	switch {
	case untold == nil, next.FilesLost:
	case untold.Cause == next.Cause && ownState(untold) == StateLost && !untold.FilesLost:
		next.Earlier, next.EarlierState = untold.Earlier, untold.EarlierState // the same again
		next.FilesOlder = untold.FilesOlder && !untold.ToldShell
	default:
		next.Earlier = fmt.Sprintf("%.*s", maxEarlier, noticeText(untold))
		next.EarlierState = string(stateAfter(untold))
		next.FilesOlder = next.FilesOlder || aboutFiles(untold) && !untold.ToldShell
	}
	return &next
}

// revised says anew what is left after a loss, now that a checkpoint has been tried.
func revised(notice *store.Notice, state State, left string) *store.Notice {
	changed := *notice
	changed.State, changed.Left, changed.ToldIn = string(state), left, 0
	return &changed
}

func noticeText(notice *store.Notice) string {
	own := notice.Cause + " " + whatIsLeft(notice)
	if notice.Earlier == "" {
		return own
	}
	return notice.Earlier + " Then: " + own
}

// sameLoss sees through a command's having had the notice meanwhile.
func sameLoss(a, b *store.Notice) bool {
	if a == nil || b == nil {
		return false
	}
	asB := *a
	asB.ToldShell = b.ToldShell
	return asB == *b
}

func aboutFiles(notice *store.Notice) bool { return notice.FilesLost || notice.FilesOlder }

// inBrief is what a cell's error says is left after a loss; the notice has the rest.
func inBrief(record *store.Record) string {
	switch {
	case record.Hibernated:
		return leftToCheckpoint
	case record.Sandbox == nil:
		return allLost
	case record.Notice != nil && ownState(record.Notice) == StateRestored:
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
