package format

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
)

const (
	maxDisplays = 10_000

	// formOverhead is charged for each form in a bundle, so that a great many
	// empty ones are not free.
	formOverhead = 32
)

// display is what was kept of one bundle.
type display struct {
	bundle  Bundle
	bytes   int
	dropped string // describes the largest form that was not kept
}

// gallery holds a cell's displays in order, within a limit.
type gallery struct {
	limit    int
	bytes    int
	displays []display
	byID     map[[sha256.Size]byte]int // ids are hashed because they can be of any length
	overflow int                       // displays past maxDisplays
}

func (g *gallery) put(id string, b Bundle) {
	key := sha256.Sum256([]byte(id))
	if i, ok := g.byID[key]; ok {
		g.bytes -= g.displays[i].bytes
		g.displays[i] = g.admit(b)
		g.bytes += g.displays[i].bytes
		return
	}
	// An empty display with an id holds the place of later updates.
	if id == "" && len(b) == 0 {
		return
	}
	if g.add(g.admit(b)) && id != "" {
		if g.byID == nil {
			g.byID = map[[sha256.Size]byte]int{}
		}
		g.byID[key] = len(g.displays) - 1
	}
}

func (g *gallery) add(d display) bool {
	if len(g.displays) == maxDisplays {
		g.overflow++
		return false
	}
	g.displays = append(g.displays, d)
	g.bytes += d.bytes
	return true
}

// admit keeps the forms of b that there is room for, smallest first.
func (g *gallery) admit(b Bundle) display {
	cost := func(mime string) int { return formOverhead + len(mime) + len(b[mime]) }
	bySize := slices.SortedFunc(maps.Keys(b), func(x, y string) int {
		return cmp.Or(cmp.Compare(cost(x), cost(y)), cmp.Compare(x, y))
	})
	d := display{bundle: Bundle{}}
	var largestDropped *string
	for _, mime := range bySize {
		if cost(mime) > g.limit-g.bytes-d.bytes || !json.Valid(b[mime]) {
			largestDropped = &mime
			continue
		}
		d.bundle[mime] = b[mime]
		d.bytes += cost(mime)
	}
	if largestDropped != nil {
		d.dropped = describe(*largestDropped, "", len(b[*largestDropped]))
	}
	return d
}

func (g *gallery) bundles() []Bundle {
	bundles := make([]Bundle, 0, len(g.displays))
	for _, d := range g.displays {
		if len(d.bundle) > 0 {
			bundles = append(bundles, d.bundle)
		}
	}
	return bundles
}

// lossy reports whether anything was dropped.
func (g *gallery) lossy() bool {
	return g.overflow > 0 || slices.ContainsFunc(g.displays, func(d display) bool { return d.dropped != "" })
}
