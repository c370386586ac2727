package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/pflag"
)

// Load reads and checks the settings, given parsed flags from Register. It
// changes nothing, and reads the file afresh each time.
func Load(flags *pflag.FlagSet) (*Config, error) {
	env, args := fromEnv(), fromFlags(flags)
	f := &file{}
	if path := strongest(configFile.name, env, args); path != "" {
		var err error
		if f, err = readFile(path); err != nil {
			return nil, err
		}
	}

	c := &Config{}
	given, err := apply(c, daemonSettings, f.top, env, args)
	if err != nil {
		return nil, err
	}
	if err := c.fitTimeout(given); err != nil {
		return nil, err
	}
	if err := c.checkCombinations(); err != nil {
		return nil, err
	}
	if c.DataDir == "" {
		if c.DataDir, err = defaultDataDir(); err != nil {
			return nil, err
		}
	}
	if c.Profiles, err = loadProfiles(f, env, args); err != nil {
		return nil, err
	}
	if err := c.loadTenants(f.tenants); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) checkCombinations() error {
	switch {
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return errors.New("tls-cert and tls-key must be given together")
	case c.TLSCert != "" && strings.HasPrefix(strings.ToLower(c.AdvertiseURL), "http:"):
		return errors.New("advertise-url must start with https:// when tls-cert is given, or replicas would send keys in the clear")
	case c.Runtime == RuntimeKubernetes && (c.VolumeDriver != "" || len(c.VolumeOptions) > 0):
		return errors.New("volume-driver and volume-option are for Docker, and cannot be given with runtime kubernetes")
	}
	return nil
}

// strongest returns the text that the last of the layers to have one gives a setting.
func strongest(name string, layers ...layer) (text string) {
	for _, l := range layers {
		if v, ok := l[name]; ok {
			text = v.items[0]
		}
	}
	return text
}

// fitTimeout lowers the default timeout to the maximum, and refuses to lower a chosen one.
func (c *Config) fitTimeout(given layer) error {
	if v, chosen := given["timeout"]; chosen && c.Timeout > c.MaxTimeout {
		return fmt.Errorf("%s: %v is more than max-timeout, which is %v", v.origin, c.Timeout, c.MaxTimeout)
	}
	c.Timeout = min(c.Timeout, c.MaxTimeout)
	return nil
}

func loadProfiles(f *file, env, args layer) (map[string]Profile, error) {
	profiles := map[string]Profile{}
	var defaultSection layer
	for _, s := range f.profiles {
		if s.name == DefaultProfile {
			defaultSection = s.values
			continue
		}
		notInherited := layer{"pool": {items: []string{"0"}}}
		if _, ok := s.values["base-image"]; ok {
			notInherited["image"] = noImage
		}
		p, err := loadProfile(f.top, env, args, notInherited, s.values)
		if err != nil {
			return nil, err
		}
		profiles[s.name] = p
	}
	p, err := loadProfile(f.top, defaultSection, env, args)
	profiles[DefaultProfile] = p
	return profiles, err
}

func loadProfile(layers ...layer) (Profile, error) {
	for i, l := range layers {
		var err error
		if layers[i], err = withOneImage(l); err != nil {
			return Profile{}, err
		}
	}
	var p Profile
	_, err := apply(&p, profileSettings, layers...)
	return p, err
}

var noImage = value{items: []string{""}}

// withOneImage keeps packages from being lost on a ready-made image: a source
// that names either one cancels what weaker sources said about the other.
func withOneImage(own layer) (layer, error) {
	readyMade := strongest("image", own) != ""
	l := layer{}
	for _, name := range []string{"pip", "apt"} {
		switch packages := own[name]; {
		case readyMade && len(packages.items) > 0:
			return nil, fmt.Errorf("%s: cannot add packages to a ready-made image (%s); use base-image in its place",
				packages.origin, own["image"].origin)
		case readyMade:
			l[name] = value{}
		case len(packages.items) > 0:
			l["image"] = noImage
		}
	}
	maps.Copy(l, own)
	return l, nil
}

func (c *Config) loadTenants(sections []section) error {
	names := map[string]bool{}
	owners := map[string]string{c.APIKey: "the operator"}
	for _, s := range sections {
		t, err := c.loadTenant(s)
		if err != nil {
			return err
		}
		if names[t.Name] {
			return fmt.Errorf("%s: there is already a tenant named %q", s.origin, t.Name)
		}
		names[t.Name] = true
		for i, key := range t.Keys {
			if owner, taken := owners[key]; taken {
				return fmt.Errorf("%s: key %d is already a key of %s", cmp.Or(s.values["keys"].origin, s.values["keys-file"].origin), i+1, owner)
			}
			owners[key] = fmt.Sprintf("the tenant %q", t.Name)
		}
		c.Tenants = append(c.Tenants, t)
	}
	return nil
}

func (c *Config) loadTenant(s section) (Tenant, error) {
	t := Tenant{Name: s.name}
	if _, err := apply(&t, tenantSettings, s.values); err != nil {
		return Tenant{}, err
	}
	if t.KeysFile != "" {
		keys, err := readKeys(t.KeysFile)
		if err != nil {
			return Tenant{}, fmt.Errorf("%s: %w", s.values["keys-file"].origin, err)
		}
		t.Keys = append(t.Keys, keys...)
	}
	switch {
	case t.Name == "":
		return Tenant{}, fmt.Errorf("%s: needs a name", s.origin)
	case t.Name == OperatorTenant:
		return Tenant{}, fmt.Errorf("%s: the name %q is reserved for the operator's key", s.origin, t.Name)
	case len(t.Keys) == 0:
		return Tenant{}, fmt.Errorf("%s: needs at least one key, under keys or in its keys-file", s.origin)
	}
	for _, name := range t.Profiles {
		if _, ok := c.Profiles[name]; !ok {
			return Tenant{}, fmt.Errorf("%s: there is no profile named %q", s.values["profiles"].origin, name)
		}
	}
	return t, nil
}
