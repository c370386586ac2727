package session

import "slices"

const maxRemarks = 5

// remarks are sentences for the next reply's notice, about things that cost no state.
type remarks []string

func (r *remarks) add(sentence string) {
	if len(*r) < maxRemarks && !slices.Contains(*r, sentence) {
		*r = append(*r, sentence)
	}
}

func (s *session) remark(sentence string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remarks.add(sentence)
}

// noteRefusal tells whoever may have asked for a refused host, since many programs hide a proxy's answer.
func (s *session) noteRefusal(_, reason string) {
	sentence := "Network access was refused: " + reason + "."
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cell != nil && s.cell.source == sourceAPI {
		s.remarks.add(sentence)
	}
	for command := range s.commands {
		command.add(sentence)
	}
}

// attendCommand gathers the notice of a command that a model will read. Its
// caller may never run a cell, so it has any pending loss of files too, once.
func (s *session) attendCommand() (notice func(delivered bool) string) {
	heard := new(remarks)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.commands == nil {
		s.commands = map[*remarks]struct{}{}
	}
	s.commands[heard] = struct{}{}
	return func(delivered bool) string {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.commands, heard)
		pending := s.record.Notice
		if !delivered || pending == nil || pending.ToldShell || !aboutFiles(pending) {
			return sentences(*heard...)
		}
		told := *pending
		told.ToldShell = true
		s.record.Notice = &told
		s.saveSoonLocked()
		return sentences(append([]string{noticeText(pending)}, *heard...)...)
	}
}
