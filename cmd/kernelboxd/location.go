package main

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"strings"
)

// location is one operand of cp.
type location struct {
	thread string // empty for this machine
	path   string
}

func (l location) remote() bool { return l.thread != "" }
func (l location) stdio() bool  { return !l.remote() && l.path == "-" }

// name is what the file is called once it is copied into a directory.
func (l location) name() string {
	if l.remote() {
		return path.Base(l.path)
	}
	return filepath.Base(l.path)
}

// parseLocation reads PATH or THREAD:PATH. Given a thread, it reads PATH or :PATH.
func parseLocation(arg, thread string) (location, error) {
	switch {
	case arg == "":
		return location{}, errors.New("a path is empty")
	case arg[0] == ':' && thread == "":
		return location{}, fmt.Errorf("%q names no thread; write THREAD:PATH, or give --thread", arg)
	case arg[0] == ':':
		return location{thread, arg[1:]}, nil
	case thread != "" || anchored(arg) || filepath.IsAbs(arg) || !strings.Contains(arg, ":"):
		return location{path: arg}, nil
	}

	// Both ids and paths may hold colons, and a wrong guess would write to
	// another conversation, so one colon has to stand out.
	var colons, beforeAnchor []int
	for i := range len(arg) {
		if arg[i] == ':' {
			colons = append(colons, i)
			if anchored(arg[i+1:]) {
				beforeAnchor = append(beforeAnchor, i)
			}
		}
	}
	if len(colons) > 1 {
		colons = beforeAnchor
	}
	if len(colons) != 1 {
		return location{}, fmt.Errorf("cannot tell where the thread id ends in %q; write THREAD:./PATH, or give --thread and write :PATH", arg)
	}
	return location{arg[:colons[0]], arg[colons[0]+1:]}, nil
}

func anchored(p string) bool {
	return strings.HasPrefix(p, "/") || strings.HasPrefix(p, "./") || strings.HasPrefix(p, "../")
}
