package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/client"
)

func newListCommand() *cobra.Command {
	var (
		labels []string
		status string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List sessions",
		Long:  "List the sessions of the key's tenant. This neither wakes nor renews them.",
		Example: `  kernelboxd ls
  kernelboxd ls --label user=42 --status busy
  kernelboxd ls --json | jq -r '.[].id'`,
		Args: operands(),
	}
	cmd.Flags().StringArrayVar(&labels, "label", nil, "list only sessions with this `key=value` label (repeatable)")
	cmd.Flags().StringVar(&status, "status", "", "list only sessions with this `status`, such as idle, busy or expired")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return withClient(cmd, func(c *client.Client, cmd *cobra.Command, _ []string) error {
		if err := checkLabels(cmd, labels); err != nil {
			return err
		}
		sessions, err := c.Sessions(cmd.Context(), labels, status)
		if err != nil {
			return err
		}
		if !asJSON {
			return printSessions(cmd.OutOrStdout(), sessions)
		}
		raw := make([]json.RawMessage, len(sessions))
		for i, s := range sessions {
			raw[i] = s.Raw
		}
		return printJSON(cmd.OutOrStdout(), raw)
	})
}

func checkLabels(cmd *cobra.Command, labels []string) error {
	for _, label := range labels {
		if strings.Index(label, "=") < 1 {
			return usageError(cmd, fmt.Sprintf("--label %q must be key=value", label))
		}
	}
	return nil
}

func printSessions(w io.Writer, sessions []client.Session) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "THREAD\tSTATUS\tPROFILE\tLAST USED\tLABELS")
	for _, s := range sessions {
		var labels []string
		for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
			labels = append(labels, key+"="+s.Labels[key])
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n",
			tableCell(s.ID), tableCell(s.Status), tableCell(s.Profile), ago(s.LastUsedAt), tableCell(strings.Join(labels, ",")))
	}
	return table.Flush()
}

func ago(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return strings.ToLower(units.HumanDuration(time.Since(t))) + " ago"
}

func newRemoveCommand() *cobra.Command {
	var labels []string
	cmd := &cobra.Command{
		Use:   "rm {THREAD... | --label KEY=VALUE}",
		Short: "Remove sessions, with their variables and files",
		Long:  "Remove sessions, with their variables, files and history. A thread that has no\nsession is not an error.",
		Example: `  kernelboxd rm demo
  kernelboxd rm --label user=42`,
		Args: func(cmd *cobra.Command, threads []string) error {
			if (len(threads) == 0) == (len(labels) == 0) {
				return usageError(cmd, "give either THREAD or --label")
			}
			return checkLabels(cmd, labels)
		},
	}
	cmd.Flags().StringArrayVar(&labels, "label", nil, "remove every session with this `key=value` label (repeatable; all must match)")
	return withClient(cmd, func(c *client.Client, cmd *cobra.Command, threads []string) error {
		if len(labels) > 0 {
			n, err := c.DeleteLabelled(cmd.Context(), labels)
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "Removed %s.\n", plural(n, "session", "sessions"))
			}
			return err
		}
		for i, thread := range threads {
			if err := c.Delete(cmd.Context(), thread); err != nil {
				return removalError(err, threads[i:])
			}
		}
		return nil
	})
}

// removalError says how far a removal got. The first of left is the one that failed.
func removalError(err error, left []string) error {
	if len(left) > 1 {
		return fmt.Errorf("did not remove %q or the %s after it: %w", left[0], plural(len(left)-1, "thread", "threads"), err)
	}
	return fmt.Errorf("did not remove %q: %w", left[0], err)
}

func newRestartCommand() *cobra.Command {
	return withClient(&cobra.Command{
		Use:     "restart THREAD",
		Short:   "Give a session a new kernel",
		Long:    "Give a session a new kernel. Its variables are lost, and its files are kept.",
		Example: "  kernelboxd restart demo",
		Args:    operands("THREAD"),
	}, func(c *client.Client, cmd *cobra.Command, args []string) error {
		return c.Restart(cmd.Context(), args[0])
	})
}
