package checkpoint

import (
	"context"
	"regexp"
)

var shelfName = regexp.MustCompile(`^[0-9a-f]{40}$`)

// Strays returns the shelves that hold something and are not among those that
// inUse returns. It calls inUse after it has listed them, so a session that is
// recorded before its first checkpoint is never taken for a stray.
func (s *Store) Strays(ctx context.Context, inUse func() ([]*Shelf, error)) ([]*Shelf, error) {
	names, err := s.backend.folders(ctx)
	if err != nil {
		return nil, err
	}
	used, err := inUse()
	if err != nil {
		return nil, err
	}
	known := map[string]bool{}
	for _, shelf := range used {
		known[shelf.folder.address()] = true
	}
	var strays []*Shelf
	for _, name := range names {
		shelf := s.shelf(name)
		if !shelfName.MatchString(name) || known[shelf.folder.address()] {
			continue
		}
		objects, err := shelf.folder.list(ctx)
		if err != nil {
			return nil, err
		}
		if len(objects) > 0 {
			strays = append(strays, shelf)
		}
	}
	return strays, nil
}
