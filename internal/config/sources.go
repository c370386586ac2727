package config

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Register adds a flag for each setting.
func Register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	for _, d := range slices.Concat([]declaration{configFile}, topLevel()) {
		usage := d.usage
		if d.list {
			usage += " (repeatable)"
		}
		flags.Var(&flagValue{declaration: d}, d.name, usage)
	}
}

// flagValue only collects text. Load parses it, because pflag would quote a
// bad secret in its error.
type flagValue struct {
	declaration
	items []string
}

func (f *flagValue) Set(text string) error {
	if f.list {
		f.items = append(f.items, f.split(text)...)
	} else {
		f.items = []string{text}
	}
	return nil
}

func (f *flagValue) String() string { return f.def }
func (f *flagValue) Type() string   { return "value" }

// split turns one piece of text into the items of a list.
func (d declaration) split(text string) []string {
	var items []string
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == ',' && !d.commas }) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func fromFlags(flags *pflag.FlagSet) layer {
	l := layer{}
	flags.VisitAll(func(f *pflag.Flag) {
		if v, ok := f.Value.(*flagValue); ok && f.Changed {
			l[v.name] = value{v.items, "--" + f.Name}
		}
	})
	return l
}

// fromEnv ignores an empty variable, as Compose files and manifests leave many.
// An empty list counts all the same, so that it can close what the file opens.
func fromEnv() layer {
	l := layer{}
	for _, d := range slices.Concat([]declaration{configFile}, topLevel()) {
		switch text, set := os.LookupEnv(d.envName()); {
		case set && d.list:
			l[d.name] = value{d.split(text), d.envName()}
		case text != "":
			l[d.name] = value{[]string{text}, d.envName()}
		}
	}
	return l
}
