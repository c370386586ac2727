// Shellguest takes the guest's place so that tests can look around a sandbox:
// its relay is a shell.
package main

import (
	"log"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	if os.Args[1] == "relay" {
		log.Fatal(syscall.Exec("/bin/bash", []string{"bash"}, os.Environ()))
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals)
	for range signals {
	}
}
