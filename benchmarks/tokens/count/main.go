// Command count reads JSON strings and prints the number of o200k_base tokens in each.
//
// It is in Go because this library embeds the vocabulary, which Python's tiktoken downloads.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/tiktoken-go/tokenizer"
)

func main() {
	if err := run(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(in io.Reader, out io.Writer) error {
	codec, err := tokenizer.Get(tokenizer.O200kBase)
	if err != nil {
		return err
	}
	for texts := json.NewDecoder(in); ; {
		var text string
		if err := texts.Decode(&text); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		count, err := codec.Count(text)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintln(out, count); err != nil {
			return err
		}
	}
}
