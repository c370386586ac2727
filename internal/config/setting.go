package config

import (
	"errors"
	"fmt"
	"strings"
)

// A setting fills one field of a T, which is a Config, a Profile or a Tenant.
type setting[T any] struct {
	declaration
	field func(*T) target
}

// declaration is the part of a setting that does not depend on its field.
type declaration struct {
	name   string
	def    string // parsed like any other value
	usage  string // a word in back quotes names the value in --help
	list   bool
	commas bool // an item may hold commas, so they do not separate items
	pairs  bool // items are KEY=VALUE, which the file may give as a mapping
	path   bool // in the file, relative to the file
	secret bool // errors never quote the value
}

func (d declaration) envName() string {
	return "KERNELBOX_" + strings.ToUpper(strings.ReplaceAll(d.name, "-", "_"))
}

// A target parses items into a field. It gets exactly one unless it is a list.
type target func(items []string) error

// A parser's error says what is wanted, and never quotes the text.
type parser[V any] func(text string) (V, error)

// value is what one source says about one setting.
type value struct {
	items  []string
	origin string // names the setting as the operator wrote it, and where
}

// layer is all that one source says, by setting name.
type layer map[string]value

// itemError is a parser's complaint about one item.
type itemError struct {
	item string
	err  error
}

func (e *itemError) Error() string { return e.err.Error() }

func one[V any](field *V, parse parser[V]) target {
	return func(items []string) error {
		v, err := parse(items[0])
		if err != nil {
			return &itemError{items[0], err}
		}
		*field = v
		return nil
	}
}

func many(field *[]string, parse parser[string]) target {
	return func(items []string) error {
		*field = nil
		for _, item := range items {
			v, err := parse(item)
			if err != nil {
				return &itemError{item, err}
			}
			*field = append(*field, v)
		}
		return nil
	}
}

func pairs(field *map[string]string) target {
	return func(items []string) error {
		*field = make(map[string]string, len(items))
		for _, item := range items {
			key, val, ok := strings.Cut(item, "=")
			if !ok || key == "" {
				return &itemError{item, errors.New("must be KEY=VALUE")}
			}
			(*field)[key] = val
		}
		return nil
	}
}

// apply fills dst from the defaults and then from each layer in turn, so that
// the last one wins and a bad value is reported even where it is overridden.
// It returns the values that won over the defaults.
func apply[T any](dst *T, settings []setting[T], layers ...layer) (layer, error) {
	won := layer{}
	for _, s := range settings {
		if s.def != "" {
			if err := s.set(dst, value{[]string{s.def}, "the default of " + s.name}); err != nil {
				return nil, err
			}
		}
		for _, l := range layers {
			if v, ok := l[s.name]; ok {
				if err := s.set(dst, v); err != nil {
					return nil, err
				}
				won[s.name] = v
			}
		}
	}
	return won, nil
}

func (s setting[T]) set(dst *T, v value) error {
	err := s.field(dst)(v.items)
	if err == nil {
		return nil
	}
	if bad, ok := errors.AsType[*itemError](err); ok && !s.secret {
		return fmt.Errorf("%s: %.80q %w", v.origin, bad.item, err)
	}
	return fmt.Errorf("%s: the value %w", v.origin, err)
}

func declarations[T any](settings []setting[T]) []declaration {
	all := make([]declaration, len(settings))
	for i, s := range settings {
		all[i] = s.declaration
	}
	return all
}
