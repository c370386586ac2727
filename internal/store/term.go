package store

import "time"

// Term is what a session has that was made for a set time, as E2B's sandboxes
// are. Like those in record.go, these JSON names are the stored format.
type Term struct {
	Secret   string `json:"secret"`             // admits calls that carry no key
	Template string `json:"template,omitempty"` // as the caller named it
	// Request is a digest of what was asked for, so that a repeat can be told from a clash.
	Request string        `json:"request,omitempty"`
	Length  time.Duration `json:"length_ns"` // as last asked for
	// EndsAt is when a paused term was paused.
	EndsAt time.Time `json:"ends_at"`
	Paused bool      `json:"paused,omitempty"`

	PauseAtEnd     bool `json:"pause_at_end,omitempty"`      // else the session is deleted
	FilesOnlyAtEnd bool `json:"files_only_at_end,omitempty"` // that pause keeps no variables
	AutoResume     bool `json:"auto_resume,omitempty"`

	// Narrowed leaves the session only Hosts, of all that its profile allows.
	Narrowed bool     `json:"narrowed,omitempty"`
	Hosts    []string `json:"hosts,omitempty"`

	Contexts []Context `json:"contexts,omitempty"`
}

// Context is a further kernel in a session's sandbox.
type Context struct {
	ID        string `json:"id"`
	Language  string `json:"language"`
	Directory string `json:"directory"`
	Run       string `json:"run,omitempty"` // names the kernel process that holds its variables
}
