package daemon

import (
	"fmt"
	"net/url"

	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/egress"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

func (d *Daemon) profiles(cfg *config.Config) (map[string]*session.Profile, error) {
	profiles := map[string]*session.Profile{}
	for name, profile := range cfg.Profiles {
		policy, err := egress.ParsePolicy(profile.AllowHosts, profile.AllowPrivateHosts)
		if err != nil {
			return nil, fmt.Errorf("the profile %q: %w", name, err)
		}
		image, err := d.runtime.imageOf(cfg, profile)
		if err != nil {
			return nil, fmt.Errorf("the profile %q: %w", name, err)
		}
		profiles[name] = &session.Profile{
			Name:      name,
			Image:     image,
			Limits:    profile.Limits,
			Isolation: profile.Isolation,
			Egress:    policy,
			Env:       pipEnv(cfg.PipIndexURL),
			Startup:   profile.Startup,
			Pool:      profile.Pool,
		}
	}
	return profiles, nil
}

// pipEnv points pip at the operator's index. With one retry, pip shows why the
// proxy refused a host and gives up at once; with none it shows nothing.
func pipEnv(indexURL string) map[string]string {
	env := map[string]string{"PIP_RETRIES": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
	if index, err := url.Parse(indexURL); err == nil && index.Host != "" {
		env["PIP_INDEX_URL"] = indexURL
		if index.Scheme == "http" {
			env["PIP_TRUSTED_HOST"] = index.Host // or pip would ignore it
		}
	}
	return env
}
