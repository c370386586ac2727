//go:build linux

package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

const (
	largeFile     = 4 << 20
	maxLargeFiles = guest.MaxArchiveParts - 16 // the rest stay in their folder's part
	maxLargeNames = 16                         // hard links to each
	largePrefix   = "/large/"
)

// archives is what the guest remembers between calls about archives.
type archives struct {
	mu      sync.Mutex
	large   map[string][]string    // of the latest plan: each large file's paths, by part
	folders map[string]*attributes // unpacked, and waiting for finishArchives
}

func partRoots() []string { return slices.Concat(volumes, ownParts) }

// survey builds a plan.
type survey struct {
	parts   []*plannedPart
	large   map[string][]string
	linked  map[inode]*plannedPart // where each file with several names was first met
	skipped []guest.Skipped
	skips   int
	newest  int64 // ctime
}

type plannedPart struct {
	guest.ArchivePart
	digest  hash.Hash
	entries int
}

func (a *agent) planArchive(ctx context.Context) (guest.ArchivePlan, error) {
	s := &survey{large: map[string][]string{}, linked: map[inode]*plannedPart{}}
	for _, root := range partRoots() {
		part := s.newPart(root)
		err := explorer{&a.disk.walking}.walk(root, func(e *entry) error {
			s.add(part, e)
			return ctx.Err()
		})
		if err != nil {
			return guest.ArchivePlan{}, fileError(root, err)
		}
	}
	outwait(s.newest)
	a.archives.mu.Lock()
	defer a.archives.mu.Unlock()
	a.archives.large = s.large
	return s.plan(), nil
}

func (s *survey) newPart(name string) *plannedPart {
	part := &plannedPart{ArchivePart: guest.ArchivePart{Name: name}, digest: sha256.New()}
	s.parts = append(s.parts, part)
	return part
}

func (s *survey) add(folder *plannedPart, e *entry) {
	if reason := e.unkept(); reason != "" {
		s.skip(e.path, reason)
		return
	}
	if isDir(&e.stat) {
		// Its ctime says nothing more, and changes when it is unlocked to be read.
		_, _ = fmt.Fprintf(folder.digest, "%q %o %v\n", e.path, e.stat.Mode, e.stat.Mtim)
		if !slices.Contains(volumes, e.path) {
			folder.entries++
		}
		return
	}
	first := s.linked[inodeOf(&e.stat)]
	part := s.place(folder, first, e)
	if first != part {
		part.Size += min(e.stat.Size, e.stat.Blocks*512+maxHoles)
	}
	if first == nil && e.stat.Nlink > 1 {
		s.linked[inodeOf(&e.stat)] = part
	} else if first != nil && first != part {
		s.skip(e.path, "its content is kept, but as a copy and no longer a hard link")
	}
	_, _ = fmt.Fprintf(part.digest, "%q %o %v %v\n", e.path, e.stat.Mode, e.stat.Mtim, versionOf(&e.stat))
	part.entries++
	s.newest = max(s.newest, e.stat.Ctim.Nano())
}

// place picks a file's part, given that of an earlier link to it.
func (s *survey) place(folder, first *plannedPart, e *entry) *plannedPart {
	part := first
	switch {
	case first == nil && isRegular(&e.stat) && e.stat.Size >= largeFile && len(s.large) < maxLargeFiles:
		part = s.newPart(largePrefix + guest.Digest(e.path)[:32])
	case first == nil || s.large[first.Name] == nil || len(s.large[first.Name]) == maxLargeNames:
		return folder
	}
	s.large[part.Name] = append(s.large[part.Name], e.path)
	return part
}

func (s *survey) skip(path, reason string) {
	if s.skips++; s.skips <= guest.MaxSkipped {
		s.skipped = append(s.skipped, guest.Skipped{Name: printable(path), Reason: reason})
	}
}

func (s *survey) plan() guest.ArchivePlan {
	plan := guest.ArchivePlan{Skipped: s.skipped}
	if s.skips > guest.MaxSkipped {
		plan.Skipped[guest.MaxSkipped-1] = guest.Skipped{
			Name: fmt.Sprintf("%d more files", s.skips-guest.MaxSkipped+1), Reason: "there are too many to list",
		}
	}
	for _, part := range s.parts {
		if part.entries > 0 {
			part.Fingerprint = hex.EncodeToString(part.digest.Sum(nil)[:16])
			plan.Parts = append(plan.Parts, part.ArchivePart)
		}
	}
	return plan
}

// printable makes a path fit for JSON and for a notice.
func printable(path string) string {
	if !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl) {
		path = strconv.Quote(path)
	}
	if len(path) > guest.MaxSkippedName {
		path = strings.ToValidUTF8(path[:guest.MaxSkippedName-3], "") + "..."
	}
	return path
}

// outwait returns once the clock that stamps files has passed a ctime. Until
// then, a file could change again and keep its fingerprint.
func outwait(ctime int64) {
	for range 20 { // a tick is at most 10 ms, but the clock may have been set back
		var now unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil || now.Nano() > ctime {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
