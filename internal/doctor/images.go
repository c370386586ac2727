package doctor

import (
	"context"
	"debug/elf"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/errdefs"

	"github.com/kernelboxd/kernelboxd/images"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/dockerapi"
)

// checkGuest takes an empty architecture if the engine's is unknown.
func (c *checkup) checkGuest(engineArch string) {
	path, err := images.FindGuest()
	if err == nil {
		err = runsOn(path, engineArch)
	}
	builds := slices.ContainsFunc(slices.Collect(maps.Values(c.Config.Profiles)), func(p config.Profile) bool { return p.Image == "" })
	switch {
	case err == nil:
		c.Report(Finding{Verdict: OK, Subject: "guest", Detail: path})
	case !builds:
		c.Report(Finding{Verdict: OK, Subject: "guest", Detail: "not needed, as every image is ready-made"})
	default:
		c.Report(Finding{Fail, "guest", err.Error(), "Put the Linux kernelbox-guest for the engine's architecture beside kernelboxd."})
	}
}

func runsOn(path, arch string) error {
	binary, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("%s is not a Linux program: %w", path, err)
	}
	defer binary.Close()
	if want, known := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]; known && binary.Machine != want {
		return fmt.Errorf("%s is not built for %s", path, arch)
	}
	return nil
}

func (c *checkup) checkImages(ctx context.Context) {
	for _, name := range slices.Sorted(maps.Keys(c.Config.Profiles)) {
		f, err := c.imageFinding(ctx, name)
		if err != nil {
			f = Finding{Fail, "", "could not be checked: " + err.Error(), "Mend that, and run doctor again."}
		}
		f.Subject, f.Detail = "image", fmt.Sprintf("profile %s: %s", name, f.Detail)
		c.Report(f)
	}
}

func (c *checkup) imageFinding(ctx context.Context, profile string) (Finding, error) {
	p := c.Config.Profiles[profile]
	tag, err := c.tag(p)
	if err != nil {
		return Finding{}, err
	}
	if found, err := hasImage(ctx, tag); found || err != nil {
		return Finding{Verdict: OK, Detail: tag}, err
	}
	if p.Image != "" {
		return Finding{
			Verdict: Fail, Detail: "the engine has no image " + tag,
			Remedy: fmt.Sprintf(`Pull or load it, or make it with "kernelboxd image build --base BASE --tag %s".`, tag),
		}, nil
	}
	return Finding{
		Verdict: Warn, Detail: tag + " is not built yet",
		Remedy: fmt.Sprintf(`Run "kernelboxd image build --profile %s" with the same settings, or let serve build it.`, profile),
	}, nil
}

func (c *checkup) tag(p config.Profile) (string, error) {
	if p.Image != "" {
		return p.Image, nil
	}
	recipe, err := c.Config.Recipe(p)
	if err != nil {
		return "", err
	}
	return recipe.Tag()
}

func hasImage(ctx context.Context, name string) (bool, error) {
	engine, err := dockerapi.NewClient()
	if err != nil {
		return false, err
	}
	defer engine.Close()
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if _, err = engine.ImageInspect(ctx, name); errdefs.IsNotFound(err) {
		return false, nil
	}
	return err == nil, dockerapi.Wrap("look for "+name, err)
}
