package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/client"
)

// launchGrace is how long a browser has to fail in. Some launchers stay until it is closed.
const launchGrace = 2 * time.Second

func newOpenCommand() *cobra.Command {
	var printOnly bool
	cmd := &cobra.Command{
		Use:   "open [THREAD]",
		Short: "Open the dashboard in a browser, signed in",
		Long: `Open the dashboard in a browser, signed in. The link holds no key, only a token
that works once, within two minutes. $BROWSER names the program to open it with.`,
		Args: func(cmd *cobra.Command, args []string) error {
			return operands()(cmd, args[min(1, len(args)):])
		},
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the link instead of opening it")
	return withClient(cmd, func(c *client.Client, cmd *cobra.Command, args []string) error {
		var thread string
		if len(args) > 0 {
			thread = args[0]
		}
		link, err := c.SignInLink(cmd.Context(), thread)
		if err != nil {
			return err
		}
		if !printOnly {
			if err = launchBrowser(link); err == nil {
				say(cmd.ErrOrStderr(), `opened the dashboard; if no browser appeared, use "kernelboxd open --print"`)
				return nil
			}
			say(cmd.ErrOrStderr(), fmt.Sprintf("could not open a browser (%v); this link works once, within two minutes", err))
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), link)
		return err
	})
}

func launchBrowser(link string) error {
	program := os.Getenv("BROWSER")
	switch {
	case program != "":
	case runtime.GOOS == "darwin":
		program = "open"
	case os.Getenv("DISPLAY") == "" && os.Getenv("WAYLAND_DISPLAY") == "":
		return errors.New("there is no display")
	default:
		program = "xdg-open"
	}
	browser := exec.Command(program, link) //nolint:gosec // the user names the program, and no shell is involved
	if err := browser.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- browser.Wait() }()
	select {
	case err := <-exited:
		return err
	case <-time.After(launchGrace):
		return nil
	}
}
