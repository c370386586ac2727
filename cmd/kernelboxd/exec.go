package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/client"
)

// maxStdinCode is far above the daemon's usual limit. It stops an endless pipe.
const maxStdinCode = 64 << 20

type execOptions struct {
	cell    client.Cell
	timeout durationFlag
	bash    bool
	json    bool
}

func newExecCommand() *cobra.Command {
	var o execOptions
	cmd := &cobra.Command{
		Use:   "exec THREAD CODE",
		Short: "Run code in a thread's session",
		Long: `Run code in a thread's session, creating the session if need be, and print the
text that a model would read. CODE is "-" to read it from stdin.

The exit code is 0 only if the status is "ok". Ctrl-C interrupts the code.`,
		Example: `  kernelboxd exec demo 'import pandas as pd; pd.__version__'
  kernelboxd exec demo --bash 'ls -l'
  kernelboxd exec demo --timeout 10m - < train.py
  kernelboxd exec demo --json '6 * 7' | jq .result`,
		Args: operands("THREAD", "CODE"),
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.bash, "bash", false, "the code is bash, not Python")
	flags.Var(&o.timeout, "timeout", "how long the code may run, such as 30 (seconds) or 10m (default: the daemon's)")
	flags.BoolVar(&o.json, "json", false, "print the whole reply as JSON")
	flags.StringVar(&o.cell.Session.Profile, "profile", "", "the `name` of the session's profile")
	flags.IntVar(&o.cell.MaxOutputChars, "max-output-chars", 0, "the `number` of characters in the text (default: the daemon's)")
	flags.BoolVar(&o.cell.Observe, "observe", false, "leave any pending notice for the model's next call")
	flags.StringVar(&o.cell.IdempotencyKey, "idempotency-key", "", "run at most once under this `key`, or rejoin the call that used it (default: random)")
	return withClient(cmd, o.run)
}

func (o *execOptions) run(c *client.Client, cmd *cobra.Command, args []string) error {
	cell := o.cell
	if cmd.Flags().Changed("timeout") && o.timeout == 0 {
		return usageError(cmd, "--timeout must be more than 0")
	}
	cell.TimeoutSeconds = time.Duration(o.timeout).Seconds()
	if o.bash {
		cell.Language = "bash"
	}
	var err error
	if cell.Code, err = readCode(cmd, args[1]); err != nil {
		return err
	}
	reply, err := c.Execute(cmd.Context(), args[0], cell)
	if err != nil {
		return err
	}
	if err := o.print(cmd.OutOrStdout(), reply); err != nil {
		return err
	}
	if reply.Status != "ok" {
		return errReported
	}
	return nil
}

func readCode(cmd *cobra.Command, arg string) (string, error) {
	if arg != "-" {
		return arg, nil
	}
	stdin := interruptible(cmd.Context(), cmd.InOrStdin())
	defer stdin.Close()
	code, err := io.ReadAll(io.LimitReader(stdin, maxStdinCode+1))
	if err != nil {
		return "", fmt.Errorf("read the code from stdin: %w", err)
	}
	if len(code) > maxStdinCode {
		return "", fmt.Errorf(`stdin holds more than %d MiB of code; send data with "kernelboxd cp"`, maxStdinCode>>20)
	}
	return string(code), nil
}

func (o *execOptions) print(stdout io.Writer, reply client.Reply) error {
	if o.json {
		return printJSON(stdout, reply.Raw)
	}
	text := reply.Text
	if isTerminal(stdout) {
		text = inert(text)
	}
	_, err := fmt.Fprintln(stdout, strings.TrimSuffix(text, "\n"))
	return err
}
