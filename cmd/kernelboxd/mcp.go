package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/api/mcp"
	"github.com/kernelboxd/kernelboxd/internal/client"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

func newMCPCommand() *cobra.Command {
	var thread string
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Offer a session as MCP tools on stdin and stdout",
		Long: `Offer a session of a running daemon as Model Context Protocol tools. An MCP client
starts this command, and talks to it on stdin and stdout.`,
		Example: `  kernelboxd mcp --thread my-project`,
		Args:    operands(),
	}
	cmd.Flags().StringVar(&thread, "thread", "", "the thread `id` to use (default: a new one for this process)")
	return withClient(cmd, func(c *client.Client, cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed("thread") {
			thread = mcp.NewThread()
		}
		if _, err := session.ParseThreadID(thread); err != nil {
			return usageError(cmd, err.Error())
		}
		say(cmd.ErrOrStderr(), "serving MCP for the thread "+strconv.Quote(thread))
		return mcp.ServeStream(cmd.Context(), buildVersion(), reachDaemon(c, cmd, thread), cmd.InOrStdin(), cmd.OutOrStdout())
	})
}

// reachDaemon looks for the key at each call, as a daemon that starts later may only then generate it.
func reachDaemon(c *client.Client, cmd *cobra.Command, thread string) mcp.Reach {
	conn := connection{key: cmd.Flag("api-key").Value.String(), dataDir: cmd.Flag("data-dir").Value.String()}
	return func(ctx context.Context, use func(context.Context, mcp.Target) error) error {
		key, keyHint, err := conn.findKey()
		if err != nil {
			return err
		}
		return advise(use(ctx, mcp.Target{Daemon: c.WithKey(key), Thread: thread}), keyHint)
	}
}
