package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/container"
)

// isolate hides the caller's settings, and returns a new home directory.
func isolate(t *testing.T) string {
	t.Helper()
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "KERNELBOX_") || name == "XDG_STATE_HOME" {
			t.Setenv(name, "")
			require.NoError(t, os.Unsetenv(name))
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	return home
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func parseFlags(t *testing.T, args ...string) *pflag.FlagSet {
	t.Helper()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	Register(flags)
	require.NoError(t, flags.Parse(args))
	return flags
}

func mustLoad(t *testing.T, yaml string, args ...string) *Config {
	t.Helper()
	c, err := Load(parseFlags(t, append(args, "--config", writeFile(t, yaml))...))
	require.NoError(t, err)
	return c
}

func TestDefaults(t *testing.T) {
	home := isolate(t)
	c, err := Load(parseFlags(t))
	require.NoError(t, err)
	assert.Equal(t, &Config{
		Listen: "127.0.0.1:8080", DataDir: home + "/.local/state/kernelboxd", Deployment: "default",
		Timeout: time.Minute, MaxTimeout: time.Hour, QueueTimeout: 5 * time.Minute, DrainTimeout: 30 * time.Second,
		IdleTTL: 30 * time.Minute, Retention: 168 * time.Hour, LeaseTTL: 10 * time.Second, ReapInterval: 30 * time.Second,
		MaxOutputChars: 10000, MaxQueue: 64, MaxCodeBytes: 1 << 20, MaxUploadBytes: 1 << 30, MaxStreamBytes: 1 << 20,
		MaxDisplayBytes: 16 << 20, MaxCommandOutputBytes: 8 << 20, LogFormat: "text", LogLevel: "info",
		CheckpointDelay: 5 * time.Second, MaxCheckpoints: 64, MaxCheckpointBytes: 4 << 30, MaxRequests: 4096,
		Runtime: "docker", Kubernetes: Kubernetes{MemoryRequest: 200 << 20, CPURequest: 0.05, NetworkPolicy: "enforced"},
		Profiles: map[string]Profile{"default": {
			Pool:   2,
			Limits: container.Limits{Memory: 1 << 30, CPUs: 1, PIDs: 256, Disk: 2 << 30},
		}},
	}, c)
	assert.NoDirExists(t, c.DataDir)
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	isolate(t)
	t.Setenv("KERNELBOX_MAX_QUEUE", "2")
	t.Setenv("KERNELBOX_MAX_SESSIONS", "2")
	t.Setenv("KERNELBOX_POOL", "") // as good as unset
	t.Setenv("KERNELBOX_ALLOW_HOST", "b.example, c.example")
	t.Setenv("KERNELBOX_ALLOW_PRIVATE_HOST", "")
	c := mustLoad(t, "max-queue: 1\nmax_sessions: 1\npool: 1\nallow-host: a.example\nallow_private_hosts: [db.example]", "--max-queue=3")

	p := c.Profiles[DefaultProfile]
	assert.Equal(t, []int{3, 2, 1}, []int{c.MaxQueue, c.MaxSessions, p.Pool})
	assert.Equal(t, []string{"b.example", "c.example"}, p.AllowHosts)
	assert.Empty(t, p.AllowPrivateHosts)
}

func TestEachSettingWorksFromEachSource(t *testing.T) {
	samples := map[string]string{
		"listen": ":1", "checkpoint-store": "off", "data-dir": "/d", "ca-bundle": "/d", "redis-url": "redis://h", "volume-option": "a=b",
		"log-format": "json", "log-level": "warn", "memory": "3g", "disk": "3g", "allow-host": "pypi", "allow-private-host": "h",
		"advertise-url": "http://h", "allow-origin": "http://h", "pip-index-url": "http://h", "upstream-proxy": "http://h",
		"tls-cert": "/d", "tls-key": "/d", "runtime": "kubernetes", "kubeconfig": "/d", "kube-node-selector": "a=b",
		"kube-memory-request": "3g", "kube-network-policy": "unenforced",
	}
	for _, d := range topLevel() {
		t.Run(d.name, func(t *testing.T) {
			isolate(t)
			if strings.HasPrefix(d.name, "tls-") { // one is refused without the other
				t.Setenv("KERNELBOX_TLS_CERT", "/other")
				t.Setenv("KERNELBOX_TLS_KEY", "/other")
			}
			sample, ok := samples[d.name]
			if !ok {
				sample = "2000"
			}
			want := mustLoad(t, "", "--"+d.name, sample)
			assert.NotEqual(t, want, mustLoad(t, ""))
			t.Setenv(d.envName(), "")
			require.NoError(t, os.Unsetenv(d.envName()))
			assert.Equal(t, want, mustLoad(t, d.name+": '"+sample+"'"))
			assert.Equal(t, want, mustLoad(t, strings.ReplaceAll(d.name, "-", "_")+": '"+sample+"'"))
			t.Setenv(d.envName(), sample)
			assert.Equal(t, want, mustLoad(t, ""))
		})
	}
}

func TestValueForms(t *testing.T) {
	home := isolate(t)
	for text, want := range map[string]int64{"1g": 1 << 30, "256m": 256 << 20, "64MiB": 64 << 20, "1.5GB": 3 << 29, "2048": 2048} {
		assert.Equal(t, want, mustLoad(t, "max-upload-bytes: "+text).MaxUploadBytes, text)
	}
	for text, want := range map[string]time.Duration{"0": 0, "90": 90 * time.Second, "0.5": time.Second / 2, "1h30m": 90 * time.Minute, "7d": 7 * day} {
		assert.Equal(t, want, mustLoad(t, "retention: "+text).Retention, text)
	}
	c := mustLoad(t, "volume-options: {o: 'size=1g,uid=1000'}\nallow-origin: ['HTTPS://App.example:443/']\ndata-dir: ~/state",
		"--pip", "numpy>=2,<3", "--pip=scipy", "--apt", "git,curl", "--max-timeout=10s")
	assert.Equal(t, map[string]string{"o": "size=1g,uid=1000"}, c.VolumeOptions)
	assert.Equal(t, []string{"https://app.example"}, c.AllowOrigins)
	assert.Equal(t, home+"/state", c.DataDir)
	assert.Equal(t, []string{"numpy>=2,<3", "scipy"}, c.Profiles[DefaultProfile].Pip)
	assert.Equal(t, []string{"git", "curl"}, c.Profiles[DefaultProfile].Apt)
	assert.Equal(t, 10*time.Second, c.Timeout, "the default timeout gives way to the maximum")
}

func TestFileFromAnotherEditor(t *testing.T) {
	isolate(t)
	c := mustLoad(t, "\ufeff---\r\n# note\r\ndeployment: blue\r\nstartup: |\r\n  a = 1\r\n  b = 2\r\n---\r\n")
	assert.Equal(t, "blue", c.Deployment)
	assert.Equal(t, "a = 1\nb = 2\n", c.Profiles[DefaultProfile].Startup)
}

func TestLoadReadsTheFileAgain(t *testing.T) {
	isolate(t)
	path := writeFile(t, "data-dir: state")
	t.Setenv("KERNELBOX_CONFIG", path)
	flags := parseFlags(t, "--allow-host=pypi")
	first, err := Load(flags)
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(filepath.Dir(path), "state"), first.DataDir)

	require.NoError(t, os.WriteFile(path, []byte("tenants: {acme: {keys: [k]}}"), 0o600))
	second, err := Load(flags)
	require.NoError(t, err)
	assert.Equal(t, []Tenant{{Name: "acme", Keys: []string{"k"}}}, second.Tenants)
	assert.Equal(t, first.Profiles, second.Profiles)

	require.NoError(t, os.Remove(path))
	_, err = Load(flags)
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestProfilesInherit(t *testing.T) {
	isolate(t)
	c := mustLoad(t, `
allow-host: [pypi]
startup: import os
pool: 5
profiles:
  default: {cpus: 2, memory: 3g}
  bare:
  closed: {allow-host: [], startup: "", memory: 256m, pool: 1}
  blank:
    allow-host:
`, "--memory=512m")

	base := c.Profiles["default"]
	assert.Equal(t, container.Limits{Memory: 512 << 20, CPUs: 2, PIDs: 256, Disk: 2 << 30}, base.Limits)
	assert.Equal(t, 5, base.Pool)

	want := base
	want.Pool, want.Limits.CPUs = 0, 1
	assert.Equal(t, want, c.Profiles["bare"])
	want.AllowHosts = nil
	assert.Equal(t, want, c.Profiles["blank"])
	want.Startup, want.Limits.Memory, want.Pool = "", 256<<20, 1
	assert.Equal(t, want, c.Profiles["closed"])
}

func TestPackagesAreNeverLostOnAReadyMadeImage(t *testing.T) {
	isolate(t)
	t.Setenv("KERNELBOX_BASE_IMAGE", "local")
	c := mustLoad(t, "image: made\nprofiles: {same: , extra: {pip: [scipy]}, other: {base-image: ubuntu}}")
	for name, want := range map[string]string{"default": "made", "same": "made", "extra": "", "other": ""} {
		assert.Equal(t, want, c.Profiles[name].Image, name)
	}
	p := mustLoad(t, "pip: [scipy]\nprofiles: {made: {image: made}}").Profiles["made"]
	assert.Equal(t, "made", p.Image)
	assert.Empty(t, p.Pip)
}

func TestTenantsAsMappingOrList(t *testing.T) {
	isolate(t)
	want := []Tenant{{Name: "acme", Keys: []string{"a,1", "0123"}, MaxSessions: 3, Profiles: []string{"web", "default"}}}
	const rest = "keys: ['a,1', 0123], max_sessions: 3, profiles: [web, default]}"
	assert.Equal(t, want, mustLoad(t, "profiles: {web: {}}\ntenants:\n  acme: {"+rest).Tenants)
	assert.Equal(t, want, mustLoad(t, "profiles: {web: {}}\ntenants:\n- {name: acme, "+rest).Tenants)
}

func TestBadFiles(t *testing.T) {
	isolate(t)
	for yaml, want := range map[string]string{
		"pool: 1\nmemroy: 1g":                               `c.yaml:2: unknown key "memroy"; did you mean "memory"?`,
		"tenant: {}":                                        `did you mean "tenants"?`,
		"config: other.yaml":                                `unknown key "config"`,
		"profiles:\n  web:\n    listen: x":                  `c.yaml:3: unknown key "profiles.web.listen"`,
		"tenants:\n  a:\n    keys: [k]\n    quota: 1":       `c.yaml:4: unknown key "tenants.a.quota"`,
		"tenants:\n- name: a\n  quota: 1":                   `c.yaml:3: unknown key "tenants[0].quota"`,
		"idle-ttl: 1m\nidle_ttl: 2m":                        "c.yaml:2: idle_ttl: is already set at",
		"profiles:\n  a:\n  a:":                             "c.yaml:3: profiles.a: is already set on line 2",
		"profiles:\n  web:\n    memory: 512":                `c.yaml:3: profiles.web.memory: "512" must be at least 96MiB`,
		"profiles: {'a b': {}}":                             `the name "a b" must be`,
		"profiles: [web]":                                   "profiles: must be a mapping",
		"profiles: &p {a: *p}":                              `unknown key "profiles.a.a"`,
		"- a":                                               "c.yaml:1: must be a mapping",
		"pool: [1]":                                         "pool: must be a single value",
		"timeout:":                                          `timeout: "" must be a duration`,
		"allow-host: {a: b}":                                "allow-host: must be a list",
		"allow-host: [a.example, [b]]":                      "item 2 must be text",
		"pool: 1\nallow-host: [*.example.com]":              "put quotes round",
		"pool: 1\n---\npool: 2":                             "line 2: a second YAML document",
		"pool: 1\n\tcpus: 2":                                "line 2",
		"timeout: 2h":                                       "c.yaml:1: timeout: 2h0m0s is more than max-timeout",
		"image: made\npip: [scipy]":                         "c.yaml:2: pip: cannot add packages to a ready-made image",
		"tenants: {default: {keys: [k]}}":                   "reserved",
		"tenants: {a: {}}":                                  "tenants.a: needs at least one key",
		"tenants: {a: {keys: ['']}}":                        "tenants.a.keys: the value must be 1 to 512",
		"tenants: [{keys: [k]}]":                            "tenants[0]: needs a name",
		"tenants: [{name: a, keys: j}, {name: a, keys: k}]": `already a tenant named "a"`,
		"tenants: {a: {keys: [k], profiles: [gpu]}}":        `tenants.a.profiles: there is no profile named "gpu"`,
		"tenants: {a: {keys: [k]}, b: {keys: [j, k]}}":      `tenants.b.keys: key 2 is already a key of the tenant "a"`,
		"api-key: k\ntenants: {a: {keys: [k]}}":             "already a key of the operator",
	} {
		_, err := Load(parseFlags(t, "--config", writeFile(t, yaml)))
		assert.ErrorContains(t, err, want, yaml)
	}
}

func TestBadValuesNameTheirSource(t *testing.T) {
	for name, values := range map[string][]string{
		"listen":             {"8080", "http://localhost:80", ":70000"},
		"deployment":         {"a/b", "-a", strings.Repeat("a", 64)},
		"timeout":            {"0", "-1s", "soon", "NaN", "Inf", "1e30"},
		"retention":          {"-1", "d"},
		"memory":             {"32m", "-1g", "lots", "1e30g", "NaN", "0"},
		"cpus":               {"0", "NaN", "Inf", "two"},
		"pids":               {"8", "-1", "99.5"},
		"disk":               {"1k"},
		"pool":               {"-1", "99999999999999999999"},
		"max-output-chars":   {"10"},
		"log-level":          {"loud"},
		"allow-host":         {"https://example.com", "a*.example", "10.0.0.1"},
		"allow-private-host": {"*"},
		"allow-origin":       {"*", "app.example", "https://app.example/path", "https://*.example"},
		"pip":                {"--pre"},
		"api-key":            {"two words", "clé", " "},
		"volume-option":      {"novalue"},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t)
			env := declaration{name: name}.envName()
			for _, bad := range values {
				_, err := Load(parseFlags(t, "--"+name+"="+bad))
				assert.ErrorContains(t, err, "--"+name+": ", bad)
			}
			t.Setenv(env, values[0])
			_, err := Load(parseFlags(t))
			assert.ErrorContains(t, err, env+": ")
		})
	}
}

func TestErrorsAndHelpHoldNoSecret(t *testing.T) {
	isolate(t)
	for _, yaml := range []string{
		"api-key: hunter2 x", "api-key: *hunter2", "api-key:hunter2", "api-key: [hunter2]", "api-key: {hunter2: }",
		"redis-url: redis://:hunter2/x@h", "redis-url: http://:hunter2@h", "upstream-proxy: u:hunter2@h", "pip-index-url: ftp://u:hunter2@h",
		"volume-option: [hunter2]", "tenants: {a: {keys: [hunter2é]}}", "tenants: {a: {keys: [hunter2, hunter2]}}", "tenants: {a: hunter2}",
	} {
		_, err := Load(parseFlags(t, "--config", writeFile(t, yaml)))
		require.Error(t, err, yaml)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	t.Setenv("KERNELBOX_REDIS_URL", "redis://:hunter2@h")
	assert.NotContains(t, parseFlags(t, "--api-key=hunter2").FlagUsages(), "hunter2")
}

func TestCABundle(t *testing.T) {
	const certificate = "-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n"
	bundle, err := (&Config{CABundle: writeFile(t, certificate)}).ReadCABundle()
	require.NoError(t, err)
	assert.Equal(t, certificate, string(bundle))

	for _, path := range []string{writeFile(t, ""), t.TempDir(), filepath.Join(t.TempDir(), "none")} {
		_, err := (&Config{CABundle: path}).Recipe(Profile{})
		assert.ErrorContains(t, err, "ca-bundle: ")
	}
}
