//go:build linux

// Command kernelbox-guest runs inside every sandbox: "serve" is its PID 1, and
// "relay" joins standard input and output to that. On Kubernetes, "seed" fills
// the session's folders and "pod" leads up to "serve".
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/kernelboxd/kernelboxd/internal/guest/agent"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "kernelbox-guest:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) > 0 && args[0] == "serve":
		return agent.Serve(args[1:])
	case len(args) == 1 && args[0] == "relay":
		return agent.Relay()
	case len(args) == 2 && args[0] == "seed":
		return agent.Seed(args[1])
	case len(args) > 0 && args[0] == "pod":
		return agent.EnterPod(args[1:])
	}
	return errors.New("want serve, relay, seed or pod; kernelboxd runs this program inside a sandbox")
}
