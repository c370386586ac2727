package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxFileBytes = 16 * mib

// file is a configuration file whose keys are all known. Its values are still text.
type file struct {
	path     string
	top      layer
	profiles []section
	tenants  []section
}

// section is one profile or one tenant.
type section struct {
	name   string
	origin string
	values layer
}

// entry is one key of a YAML mapping.
type entry struct {
	key   string
	path  string // from the root, such as "profiles.web.memory"
	line  int
	value *yaml.Node
}

func readFile(path string) (*file, error) {
	data, err := readAtMost(path, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("read the configuration file: %w", err)
	}
	root, err := decodeYAML(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	f := &file{path: path, top: layer{}}
	entries, err := f.entries(entry{line: max(root.Line, 1), value: root})
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		switch e.key {
		case "profiles":
			f.profiles, err = f.sections(e, declarations(profileSettings))
		case "tenants":
			f.tenants, err = f.readTenants(e)
		default:
			err = f.readSetting(f.top, e, topLevel(), "profiles", "tenants")
		}
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}

func readAtMost(path string, limit int64) ([]byte, error) {
	r, err := os.Open(filepath.Clean(path))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(data)) > limit {
		err = fmt.Errorf("%s is larger than %d bytes", path, limit)
	}
	return data, err
}

// decodeYAML returns the root of the only document, which is null if there is none.
func decodeYAML(data []byte) (*yaml.Node, error) {
	root := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err)
		case isNull(doc.Content[0]):
		case !isNull(root):
			return nil, fmt.Errorf("line %d: a second YAML document; there must be only one", doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

func syntaxError(err error) error {
	const hint = `put quotes round a value that starts with "*"`
	switch message := strings.TrimPrefix(err.Error(), "yaml: "); {
	case strings.Contains(message, "unknown anchor"): // the message quotes what may be a key
		return errors.New("an alias names no anchor; " + hint)
	case strings.Contains(message, "expected alphabetic or numeric character"):
		return fmt.Errorf("%s; %s", message, hint)
	default:
		return errors.New(message)
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (f *file) origin(e entry) string {
	return strings.TrimSuffix(fmt.Sprintf("%s:%d: %s", f.path, e.line, e.path), ": ")
}

// entries lists the keys of a mapping. A null is an empty mapping.
func (f *file) entries(parent entry) ([]entry, error) {
	if isNull(parent.value) {
		return nil, nil
	}
	if parent.value.Kind != yaml.MappingNode {
		return nil, fmt.Errorf(`%s: must be a mapping, with "key: value" lines`, f.origin(parent))
	}
	var entries []entry
	lines := map[string]int{}
	for pair := range slices.Chunk(parent.value.Content, 2) {
		key := resolve(pair[0]).Value
		e := entry{key, strings.TrimPrefix(parent.path+"."+key, "."), pair[0].Line, resolve(pair[1])}
		if line, seen := lines[key]; seen {
			return nil, fmt.Errorf("%s: is already set on line %d", f.origin(e), line)
		}
		lines[key] = e.line
		entries = append(entries, e)
	}
	return entries, nil
}

// sections reads a mapping from names to settings.
func (f *file) sections(parent entry, known []declaration) ([]section, error) {
	entries, err := f.entries(parent)
	if err != nil {
		return nil, err
	}
	sections := make([]section, len(entries))
	for i, e := range entries {
		if _, err := identifier(e.key); err != nil {
			return nil, fmt.Errorf("%s:%d: %s: the name %.80q %w", f.path, e.line, parent.path, e.key, err)
		}
		if sections[i], err = f.section(e, known); err != nil {
			return nil, err
		}
	}
	return sections, nil
}

// readTenants takes a mapping by name, or a list whose items have a name.
func (f *file) readTenants(parent entry) ([]section, error) {
	known := declarations(tenantSettings)
	if parent.value.Kind != yaml.SequenceNode {
		return f.sections(parent, slices.DeleteFunc(known, func(d declaration) bool { return d.name == "name" }))
	}
	var sections []section
	for i, item := range parent.value.Content {
		s, err := f.section(entry{path: fmt.Sprintf("%s[%d]", parent.path, i), line: item.Line, value: resolve(item)}, known)
		if err != nil {
			return nil, err
		}
		sections = append(sections, s)
	}
	return sections, nil
}

func (f *file) section(parent entry, known []declaration) (section, error) {
	entries, err := f.entries(parent)
	if err != nil {
		return section{}, err
	}
	s := section{name: parent.key, origin: f.origin(parent), values: layer{}}
	for _, e := range entries {
		if err := f.readSetting(s.values, e, known); err != nil {
			return section{}, err
		}
	}
	return s, nil
}

// readSetting adds an entry to a layer. The other keys are only for suggestions.
func (f *file) readSetting(into layer, e entry, known []declaration, otherKeys ...string) error {
	key := strings.ReplaceAll(e.key, "_", "-")
	i := slices.IndexFunc(known, func(d declaration) bool { return key == d.name || d.list && key == d.name+"s" })
	if i < 0 {
		return fmt.Errorf("%s:%d: unknown key %.80q%s", f.path, e.line, e.path, suggestion(key, known, otherKeys))
	}
	d := known[i]
	if earlier, seen := into[d.name]; seen {
		return fmt.Errorf("%s: is already set at %s", f.origin(e), earlier.origin)
	}
	items, err := f.items(e, d)
	if err != nil {
		return err
	}
	into[d.name] = value{items, f.origin(e)}
	return nil
}

func (f *file) items(e entry, d declaration) ([]string, error) {
	switch {
	case e.value.Kind == yaml.ScalarNode:
		return f.scalarItems(e.value, d), nil
	case !d.list:
		return nil, fmt.Errorf("%s: must be a single value", f.origin(e))
	case e.value.Kind == yaml.MappingNode && d.pairs:
		return f.pairItems(e)
	case e.value.Kind == yaml.MappingNode:
		return nil, fmt.Errorf("%s: must be a list", f.origin(e))
	}
	items := make([]string, len(e.value.Content))
	for i, item := range e.value.Content {
		if item = resolve(item); item.Kind != yaml.ScalarNode || isNull(item) {
			return nil, fmt.Errorf("%s: item %d must be text", f.origin(e), i+1)
		}
		items[i] = item.Value
	}
	return items, nil
}

func (f *file) scalarItems(n *yaml.Node, d declaration) []string {
	text := n.Value
	if isNull(n) {
		text = ""
	}
	if d.list {
		return d.split(text)
	}
	if d.path && text != "" && text[0] != '~' && !filepath.IsAbs(text) {
		text = filepath.Join(filepath.Dir(f.path), text)
	}
	return []string{text}
}

func (f *file) pairItems(parent entry) ([]string, error) {
	entries, err := f.entries(parent)
	if err != nil {
		return nil, err
	}
	items := make([]string, len(entries))
	for i, e := range entries {
		if e.value.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("%s: must be a single value", f.origin(e))
		}
		items[i] = e.key + "=" + e.value.Value
	}
	return items, nil
}
