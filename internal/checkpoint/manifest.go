package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// FormatVersion is that of the manifests that this release writes. No version
// may change how an ID is derived, or an older release would take it for damage.
const FormatVersion = 1

const (
	maxManifest    = 64 << 20
	manifestSuffix = ".manifest"
	idAlphabet     = "abcdefghijklmnopqrstuvwxyz234567"
	idLength       = 24
)

// Manifest describes one checkpoint.
type Manifest struct {
	Version     int             `json:"version"`
	ID          string          `json:"-"`
	Parts       []Part          `json:"parts"`          // sorted by name
	Bytes       int64           `json:"bytes"`          // of all parts
	StoredBytes int64           `json:"stored_bytes"`   // of the chunks that it added, compressed
	Meta        json.RawMessage `json:"meta,omitempty"` // the caller's, compacted
}

// Part is one stream of a checkpoint.
type Part struct {
	Name        string  `json:"name"`
	Fingerprint string  `json:"fingerprint,omitempty"` // the caller's, to tell whether it can be reused
	Size        int64   `json:"size"`
	Chunks      []Chunk `json:"chunks"`
}

// Part finds a part by name. A nil manifest has none.
func (m *Manifest) Part(name string) (Part, bool) {
	if m != nil {
		if i := slices.IndexFunc(m.Parts, func(p Part) bool { return p.Name == name }); i >= 0 {
			return m.Parts[i], true
		}
	}
	return Part{}, false
}

// Manifest reads and verifies a manifest. An unknown id gives ErrCorrupt.
func (s *Shelf) Manifest(ctx context.Context, id string) (*Manifest, error) {
	m, _, err := s.readManifest(ctx, id)
	return m, err
}

func (s *Shelf) readManifest(ctx context.Context, id string) (*Manifest, []byte, error) {
	if !spelled(id, idLength, idAlphabet) {
		return nil, nil, fmt.Errorf("%w: %.40q is not a checkpoint's id", ErrCorrupt, id)
	}
	data, err := s.folder.get(ctx, id+manifestSuffix, nil, maxManifest)
	if err != nil {
		return nil, nil, err
	}
	m, err := decodeManifest(id, data)
	return m, data, err
}

// seal encodes m and gives it its ID.
func (m *Manifest) seal() ([]byte, error) {
	var data bytes.Buffer
	enc := json.NewEncoder(&data)
	enc.SetEscapeHTML(false)
	err := enc.Encode(struct {
		*Manifest
		Nonce string `json:"nonce"` // equal checkpoints still get different IDs
	}{m, rand.Text()})
	if err != nil {
		return nil, fmt.Errorf("encode the manifest: %w", err)
	}
	if data.Len() > maxManifest {
		return nil, fmt.Errorf("%w: its manifest is over %d bytes", ErrTooLarge, maxManifest)
	}
	m.ID = idOf(data.Bytes())
	return data.Bytes(), nil
}

var idEncoding = base32.NewEncoding(idAlphabet)

func idOf(manifest []byte) string {
	sum := sha256.Sum256(manifest)
	return idEncoding.EncodeToString(sum[:])[:idLength]
}

func decodeManifest(id string, data []byte) (*Manifest, error) {
	if idOf(data) != id {
		return nil, errAltered(id + manifestSuffix)
	}
	m := &Manifest{ID: id}
	err := json.Unmarshal(data, m) // goes on past a field of another type
	if m.Version > FormatVersion {
		return nil, fmt.Errorf("%w: it is %d, and this release reads up to %d", ErrVersion, m.Version, FormatVersion)
	}
	if err != nil || m.Version < 1 {
		return nil, fmt.Errorf("%w: %s is not a manifest", ErrCorrupt, id)
	}
	for _, part := range m.Parts {
		if err := part.check(); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// check keeps a hash from being a path, and a size from being a lie.
func (p Part) check() error {
	left := p.Size
	for _, c := range p.Chunks {
		if !spelled(c.Hash, 2*sha256.Size, "0123456789abcdef") || c.Size < 1 || c.Size > maxChunk {
			return fmt.Errorf("%w: part %q has an impossible chunk", ErrCorrupt, p.Name)
		}
		left -= c.Size
	}
	if left != 0 {
		return fmt.Errorf("%w: the chunks of part %q do not add up", ErrCorrupt, p.Name)
	}
	return nil
}

func spelled(s string, length int, alphabet string) bool {
	return len(s) == length && strings.Trim(s, alphabet) == ""
}

// chunkNames lists each chunk once.
func chunkNames(parts ...Part) []string {
	names := map[string]bool{}
	for _, part := range parts {
		for _, c := range part.Chunks {
			names[c.name()] = true
		}
	}
	return slices.Collect(maps.Keys(names))
}
