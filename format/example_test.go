package format_test

import (
	"fmt"

	"github.com/kernelboxd/kernelboxd/format"
)

func Example() {
	c := format.NewCollector(format.Limits{})
	for row := range 1000 {
		c.Write(format.Stdout, fmt.Sprintf("row %d\n", row))
	}
	c.Write(format.Stderr, "\x1b[32m 50%\r100%\x1b[0m\n")
	c.Fail(format.Error{Name: "KeyError", Value: "'col'"})

	save := func(name string, _ []byte) (string, bool) { return "/tmp/" + name, true }
	fmt.Println(c.Render(format.Options{Budget: 210, Save: save}).Text)
	// Output:
	// STDOUT:
	// row 0
	// row 1
	// row 2
	// [... 7848 characters omitted; full text in /tmp/stdout.txt ...]
	// row 997
	// row 998
	// row 999
	//
	// STDERR:
	// 100%
	//
	// ERROR: KeyError: 'col'
	//
	// [WARNING: Output was truncated due to length limits.]
}
