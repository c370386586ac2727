package main

import (
	"encoding/json"
	"fmt"
	"text/tabwriter"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/client"
)

func newCheckpointCommand() *cobra.Command {
	var list, asJSON bool
	cmd := &cobra.Command{
		Use:   "checkpoint THREAD",
		Short: "Save a session's variables and files, or list its checkpoints",
		Long:  "Save a session's variables and files, and print the checkpoint's id. What could\nnot be saved is named on stderr.",
		Example: `  kernelboxd checkpoint demo
  kernelboxd checkpoint demo --list`,
		Args: operands("THREAD"),
	}
	cmd.Flags().BoolVar(&list, "list", false, "list the checkpoints, oldest first, and take none")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return withClient(cmd, func(c *client.Client, cmd *cobra.Command, args []string) error {
		if list {
			return listCheckpoints(c, cmd, args[0], asJSON)
		}
		taken, err := c.Checkpoint(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(cmd.OutOrStdout(), taken.Raw)
		}
		for _, skipped := range taken.Skipped {
			say(cmd.ErrOrStderr(), fmt.Sprintf("left out %q: %s", skipped.Name, skipped.Reason))
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), tableCell(taken.ID))
		return err
	})
}

func listCheckpoints(c *client.Client, cmd *cobra.Command, thread string, asJSON bool) error {
	checkpoints, err := c.Checkpoints(cmd.Context(), thread)
	if err != nil {
		return err
	}
	if asJSON {
		raw := make([]json.RawMessage, len(checkpoints))
		for i, each := range checkpoints {
			raw[i] = each.Raw
		}
		return printJSON(cmd.OutOrStdout(), raw)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "CHECKPOINT\tKIND\tTAKEN\tAFTER CELL\tSIZE\tLEFT OUT")
	for _, each := range checkpoints {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%d\n",
			tableCell(each.ID), tableCell(each.Kind), ago(each.CreatedAt), each.Execution, units.BytesSize(float64(each.Bytes)), len(each.Skipped))
	}
	return table.Flush()
}

func newRestoreCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:     "restore THREAD CHECKPOINT",
		Short:   "Put a session's variables and files back to a checkpoint",
		Long:    "Put a session's variables and files back to a checkpoint. Its processes end.\nTo be able to return to the present state, take a checkpoint first.",
		Example: "  id=$(kernelboxd checkpoint demo)\n  kernelboxd restore demo \"$id\"",
		Args:    operands("THREAD", "CHECKPOINT"),
	}, func(c *client.Client, cmd *cobra.Command, args []string) error {
		return c.Restore(cmd.Context(), args[0], args[1])
	})
}

func newForkCommand() *cobra.Command {
	var checkpoint string
	cmd := &cobra.Command{
		Use:     "fork THREAD TO",
		Short:   "Copy a session's variables and files to a new session",
		Long:    "Make the session TO, which must not exist, with the variables, files and\nsettings of THREAD. From then on the two are independent.",
		Example: "  kernelboxd fork demo experiment",
		Args:    operands("THREAD", "TO"),
	}
	cmd.Flags().StringVar(&checkpoint, "checkpoint", "", "the `id` of the checkpoint to copy (default: the present state)")
	return withClient(cmd, func(c *client.Client, cmd *cobra.Command, args []string) error {
		if checkpoint == "" && cmd.Flags().Changed("checkpoint") {
			return usageError(cmd, "--checkpoint is empty") // as from a shell variable that was never set
		}
		return c.Fork(cmd.Context(), args[0], args[1], checkpoint)
	})
}

func newHibernateCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:     "hibernate THREAD",
		Short:   "Save a session and free its sandbox",
		Long:    "Save a session and free its sandbox. The next cell, command or file call wakes it.",
		Example: "  kernelboxd hibernate demo",
		Args:    operands("THREAD"),
	}, func(c *client.Client, cmd *cobra.Command, args []string) error {
		return c.Hibernate(cmd.Context(), args[0])
	})
}
