package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kernelboxd/kernelboxd/container"
	"github.com/kernelboxd/kernelboxd/images"
	"github.com/kernelboxd/kernelboxd/internal/config"
)

func newImageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Build sandbox images",
		Args:  operands(),
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newImageBuildCommand())
	return cmd
}

func newImageBuildCommand() *cobra.Command {
	var profile, tag string
	cmd := &cobra.Command{
		Use:   "build",
		Short: "Build a profile's image, and print its tag",
		Long: `Build a profile's image, unless the engine has it already. Progress goes to
stderr and the tag to stdout.

It reads the same environment and file as serve, so with no flags it builds the
image that serve would. --base, --pip and --apt replace the profile's values.`,
		Example: `  kernelboxd image build
  kernelboxd image build --config kernelboxd.yaml --profile reports
  kernelboxd image build --pip openpyxl --pip 'polars>=1' --apt graphviz --tag reports:1
  kernelboxd serve --image reports:1`,
		Args: operands(),
		RunE: func(cmd *cobra.Command, _ []string) error { return buildImage(cmd, profile, tag) },
	}
	flags := cmd.Flags()
	flags.StringVar(&profile, "profile", config.DefaultProfile, "the `name` of the profile to build for")
	flags.StringVarP(&tag, "tag", "t", "", "give the image this `name` as well")
	flags.SortFlags = false
	addBuildSettings(flags)
	return cmd
}

// addBuildSettings adds those of serve's flags that bear on an image.
func addBuildSettings(flags *pflag.FlagSet) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Register(all)
	base := *all.Lookup("base-image")
	base.Name = "base"
	flags.AddFlag(&base)
	all.Lookup("base-image").Hidden = true
	for _, name := range []string{"base-image", "pip", "apt", "build-network", "ca-bundle", "pip-index-url", "config"} {
		flags.AddFlag(all.Lookup(name))
	}
}

func buildImage(cmd *cobra.Command, profileName, extraTag string) error {
	cfg, err := config.Load(cmd.Flags())
	if err != nil {
		return err
	}
	profile, err := profileToBuild(cfg, profileName, cmd.Flags())
	if err != nil {
		return err
	}
	recipe, err := cfg.Recipe(profile)
	if err != nil {
		return err
	}
	tag, err := images.Ensure(cmd.Context(), recipe, images.BuildOptions{Network: cfg.BuildNetwork, Progress: cmd.ErrOrStderr(), ExtraTag: extraTag})
	if errors.Is(err, container.ErrUnavailable) {
		return fmt.Errorf("%w; start Docker, or set DOCKER_HOST", err)
	} else if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), cmp.Or(extraTag, tag))
	return err
}

// profileToBuild lets the flags beat a named profile's own values, as they do
// not for serve, where they only set what profiles inherit.
func profileToBuild(cfg *config.Config, name string, flags *pflag.FlagSet) (config.Profile, error) {
	p, ok := cfg.Profiles[name]
	if !ok {
		return p, fmt.Errorf("there is no profile named %q; the profiles are: %s", name, strings.Join(slices.Sorted(maps.Keys(cfg.Profiles)), ", "))
	}
	given := cfg.Profiles[config.DefaultProfile]
	if flags.Changed("base") || flags.Changed("base-image") {
		p.Image, p.BaseImage = "", given.BaseImage
	}
	if flags.Changed("pip") {
		p.Image, p.Pip = "", given.Pip
	}
	if flags.Changed("apt") {
		p.Image, p.Apt = "", given.Apt
	}
	if p.Image != "" {
		return p, fmt.Errorf("the profile %q uses the ready-made image %s; to build one, give --base, --pip or --apt", name, p.Image)
	}
	return p, nil
}
