//go:build linux

package agent

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/kernelboxd/kernelboxd/internal/guest"
)

// archive/tar cannot write sparse files. So the body of one is its extents, end
// to end, and a PAX record of our own says where they go.
const (
	sparseRecord = "KERNELBOX.sparse"
	maxHoles     = 64 << 10 // bytes that are simply kept as zeros
	maxExtents   = 16_000   // so that the record fits; the last then takes in the remaining holes
)

type extent struct {
	Offset int64 `json:"at"`
	Length int64 `json:"length"`
}

type layout struct {
	Size    int64    `json:"size"`
	Extents []extent `json:"extents"`
}

// describeExtents completes a file's header, and says what to put in its body.
func describeExtents(header *tar.Header, fd int, stat *unix.Stat_t) []extent {
	if stat.Size-stat.Blocks*512 <= maxHoles {
		header.Size = stat.Size
		return []extent{{0, stat.Size}}
	}
	extents := findExtents(fd, stat.Size)
	for _, x := range extents {
		header.Size += x.Length
	}
	record, _ := json.Marshal(layout{stat.Size, extents})
	header.PAXRecords = map[string]string{sparseRecord: string(record)}
	return extents
}

func findExtents(fd int, size int64) (extents []extent) {
	for offset := int64(0); offset < size; {
		start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size {
			break
		}
		var end int64
		if err == nil {
			end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
		}
		if err != nil || end <= start || len(extents) == maxExtents {
			return append(extents, extent{offset, size - offset})
		}
		offset = min(end, size)
		extents = append(extents, extent{start, offset - start})
	}
	return extents
}

func layoutOf(header *tar.Header) (layout, error) {
	record, sparse := header.PAXRecords[sparseRecord]
	if !sparse {
		return layout{header.Size, []extent{{0, header.Size}}}, nil
	}
	var l layout
	err := json.Unmarshal([]byte(record), &l)
	left := header.Size
	if err != nil || l.Size < 0 || slices.ContainsFunc(l.Extents, func(x extent) bool {
		left -= x.Length
		return x.Offset < 0 || x.Length < 0 || x.Length > l.Size-x.Offset || left < 0
	}) || left != 0 {
		return l, refuse(guest.CodeInvalidRequest, "%s: its extents are impossible", printable(header.Name))
	}
	return l, nil
}
