package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/doctor"
	"github.com/kernelboxd/kernelboxd/internal/store"
)

func newDoctorCommand() *cobra.Command {
	var removeStrays bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the engine, the limits, the images and the store",
		Long: `Check the engine, the limits that it enforces, the guest, the images and the
store, and say how to mend what is wrong. Give it the same settings as serve.
The exit code is 1 if a check fails. On Kubernetes it starts and removes a few
pods, to try each profile and the network policy.

A stray is a sandbox of this deployment that was made with another store, as
when a store has been lost. The daemon never removes one.`,
		Example: `  kernelboxd doctor
  kernelboxd doctor --config kernelboxd.yaml --remove-strays`,
		Args: operands(),
		RunE: func(cmd *cobra.Command, _ []string) error { return runDoctor(cmd, removeStrays) },
	}
	cmd.Flags().BoolVar(&removeStrays, "remove-strays", false, "remove stray sandboxes, with their files")
	config.Register(cmd.Flags())
	return cmd
}

func runDoctor(cmd *cobra.Command, removeStrays bool) error {
	cfg, err := config.Load(cmd.Flags())
	if err != nil {
		return err
	}
	ctx, failures := cmd.Context(), 0
	doctor.Run(ctx, doctor.Options{
		Config:       cfg,
		OpenStore:    func() (store.Store, error) { return openStore(cfg) },
		RemoveStrays: removeStrays,
		Report: func(f doctor.Finding) {
			if ctx.Err() != nil {
				return // an interrupted check says nothing about the machine
			}
			if f.Verdict == doctor.Fail {
				failures++
			}
			printFinding(cmd.OutOrStdout(), f)
		},
	})
	if failures > 0 {
		return fmt.Errorf("%s failed", plural(failures, "check", "checks"))
	}
	return context.Cause(ctx)
}

func printFinding(w io.Writer, f doctor.Finding) {
	head := fmt.Sprintf("%-4s  %-12s  ", f.Verdict, f.Subject)
	body := strings.TrimSpace(f.Detail + "\n" + f.Remedy)
	fmt.Fprintln(w, head+strings.ReplaceAll(inert(body), "\n", "\n"+strings.Repeat(" ", len(head))))
}
