// Command kernelboxd is the daemon that gives each conversation of an AI agent
// its own lasting, contained Python, and the command line for that daemon.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/client"
)

// errReported fails a command that has already said what went wrong.
var errReported = errors.New("failed")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run carries out a command line and returns its exit code.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
	case ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))):
		say(stderr, "interrupted")
	case errors.As(err, new(*client.ProblemError)):
		say(stderr, err.Error())
	default: // may go on, with a build's last lines for one
		fmt.Fprintln(stderr, "kernelboxd:", inert(strings.TrimSpace(err.Error())))
	}
	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kernelboxd",
		Short: "A lasting, contained Python for each conversation of an AI agent",
		Long: `kernelboxd gives each conversation of an AI agent its own IPython kernel, in a
hardened container that keeps its variables and files from one call to the next.`,
		Example: `  kernelboxd serve
  kernelboxd exec demo 'x = 6 * 7'
  kernelboxd exec demo 'x'`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("kernelboxd {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usageError(cmd, err.Error())
	})
	root.AddCommand(
		newServeCommand(),
		newExecCommand(),
		newListCommand(),
		newRemoveCommand(),
		newRestartCommand(),
		newCheckpointCommand(),
		newRestoreCommand(),
		newForkCommand(),
		newHibernateCommand(),
		newCopyCommand(),
		newOpenCommand(),
		newMCPCommand(),
		newImageCommand(),
		newDoctorCommand(),
		newVersionCommand(),
	)
	return root
}

func usageError(cmd *cobra.Command, message string) error {
	return fmt.Errorf("%s; see %q", message, cmd.CommandPath()+" --help")
}

// operands checks that a command got just the named arguments.
func operands(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return usageError(cmd, names[len(args)]+" is missing")
		case len(args) > len(names):
			return usageError(cmd, fmt.Sprintf("unexpected argument %.40q", args[len(names)]))
		}
		return nil
	}
}
