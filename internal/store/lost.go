package store

// Lost names processes of a session's earlier sandboxes, which no checkpoint
// brings back. Like those in record.go, these JSON names are the stored format.
type Lost struct {
	// Retired are their pids, oldest first. No new process gets one, since a caller may still use it.
	Retired []int `json:"retired"`
	Untold  []int `json:"untold,omitempty"` // those that no reader of a process has been told of
}
