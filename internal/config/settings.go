package config

import (
	"slices"
	"time"

	"github.com/kernelboxd/kernelboxd/format"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// Below these limits a kernel does not start, or starts and can do nothing.
const (
	minMemory = 96 * mib
	minDisk   = 8 * mib
	minPIDs   = 64
	minCPUs   = 0.1
)

// topLevel lists the settings that have a flag and an environment variable.
func topLevel() []declaration {
	return slices.Concat(declarations(daemonSettings), declarations(profileSettings))
}

var configFile = declaration{name: "config", usage: "read settings, profiles and tenants from this YAML `file`"}

var daemonSettings = slices.Concat(generalSettings, kubernetesSettings)

var generalSettings = []setting[Config]{
	{
		declaration{name: "listen", def: DefaultListen, usage: "the `address` to serve on; port 0 picks a free one"},
		func(c *Config) target { return one(&c.Listen, listenAddress) },
	},
	{
		declaration{name: "tls-cert", path: true, usage: "serve HTTPS with the certificate chain in this PEM `file`"},
		func(c *Config) target { return one(&c.TLSCert, optional(absolutePath)) },
	},
	{
		declaration{name: "tls-key", path: true, usage: "the PEM `file` of that certificate's key"},
		func(c *Config) target { return one(&c.TLSKey, optional(absolutePath)) },
	},
	{
		declaration{name: "runtime", def: RuntimeDocker, usage: "the `system` that runs sandboxes: docker or kubernetes"},
		func(c *Config) target { return one(&c.Runtime, choice(RuntimeDocker, RuntimeKubernetes)) },
	},
	{
		declaration{name: "advertise-url", secret: true, usage: "the `URL` at which other replicas reach this one"},
		func(c *Config) target { return one(&c.AdvertiseURL, optional(urlWith("http", "https"))) },
	},
	{
		declaration{name: "data-dir", path: true, usage: "the `directory` of the embedded store and the generated key (default: the user's state directory)"},
		func(c *Config) target { return one(&c.DataDir, optional(absolutePath)) },
	},
	{
		declaration{name: "redis-url", secret: true, usage: "keep sessions in the Redis at this `URL`, in place of the embedded store"},
		func(c *Config) target { return one(&c.RedisURL, optional(redisURL)) },
	},
	{
		declaration{name: "deployment", def: "default", usage: "a `name` that keeps this daemon's containers and records apart from others'"},
		func(c *Config) target { return one(&c.Deployment, identifier) },
	},
	{
		declaration{name: "api-key", secret: true, usage: "the operator's `key` (default: generated once, in the data directory)"},
		func(c *Config) target { return one(&c.APIKey, optional(apiKey)) },
	},
	{
		declaration{name: "allow-origin", list: true, usage: "a web `origin` whose pages may call the daemon"},
		func(c *Config) target { return many(&c.AllowOrigins, webOrigin) },
	},
	{
		declaration{name: "timeout", def: "60s", usage: "the `duration` that a cell may run for, unless its caller says otherwise"},
		func(c *Config) target { return one(&c.Timeout, duration(time.Millisecond)) },
	},
	{
		declaration{name: "max-timeout", def: "1h", usage: "the longest `duration` that a caller may ask for; notebook cells get it"},
		func(c *Config) target { return one(&c.MaxTimeout, duration(time.Millisecond)) },
	},
	{
		declaration{name: "queue-timeout", def: "5m", usage: "the `duration` that a call may wait for its turn"},
		func(c *Config) target { return one(&c.QueueTimeout, duration(time.Millisecond)) },
	},
	{
		declaration{name: "drain-timeout", def: "30s", usage: "the `duration` that running calls get to finish when the daemon stops"},
		func(c *Config) target { return one(&c.DrainTimeout, duration(0)) },
	},
	{
		declaration{name: "idle-ttl", def: "30m", usage: "free a session's sandbox after this `duration` without use"},
		func(c *Config) target { return one(&c.IdleTTL, duration(time.Millisecond)) },
	},
	{
		declaration{name: "retention", def: "168h", usage: "keep an unused session's record and checkpoints for this `duration`; 0 is for ever"},
		func(c *Config) target { return one(&c.Retention, duration(0)) },
	},
	{
		declaration{name: "lease-ttl", def: "10s", usage: "other replicas take over a silent one's sessions after this `duration`"},
		func(c *Config) target { return one(&c.LeaseTTL, duration(100*time.Millisecond)) },
	},
	{
		declaration{name: "reap-interval", def: "30s", usage: "the `duration` between checks for leftover sandboxes and disk use"},
		func(c *Config) target { return one(&c.ReapInterval, duration(100*time.Millisecond)) },
	},
	{
		declaration{name: "max-sessions", def: "0", usage: "the `number` of live sandboxes allowed; 0 derives it from the engine's memory, and is 100 on Kubernetes"},
		func(c *Config) target { return one(&c.MaxSessions, integer(0)) },
	},
	{
		declaration{name: "max-queue", def: "64", usage: "the `number` of calls that may wait for one session"},
		func(c *Config) target { return one(&c.MaxQueue, integer(1)) },
	},
	{
		declaration{name: "max-requests", def: "4096", usage: "the `number` of one tenant's calls, streams included, that a replica serves at once"},
		func(c *Config) target { return one(&c.MaxRequests, integer(1)) },
	},
	{
		declaration{name: "max-output-chars", def: "10000", usage: "the `number` of characters in the text that a model reads"},
		func(c *Config) target { return one(&c.MaxOutputChars, integer(format.MinBudget)) },
	},
	{
		declaration{name: "max-code-bytes", def: "1m", usage: "the largest `size` of a cell's code"},
		func(c *Config) target { return one(&c.MaxCodeBytes, size(1)) },
	},
	{
		declaration{name: "max-upload-bytes", def: "1g", usage: "the largest `size` of an uploaded file"},
		func(c *Config) target { return one(&c.MaxUploadBytes, size(1)) },
	},
	{
		declaration{name: "max-stream-bytes", def: "1m", usage: "the largest `size` of each of a reply's stdout, stderr and result"},
		func(c *Config) target { return one(&c.MaxStreamBytes, size(kib)) },
	},
	{
		declaration{name: "max-display-bytes", def: "16m", usage: "the largest `size` of all of a reply's displays"},
		func(c *Config) target { return one(&c.MaxDisplayBytes, size(kib)) },
	},
	{
		declaration{name: "max-command-output-bytes", def: "8m", usage: "the largest `size` of a command's output"},
		func(c *Config) target { return one(&c.MaxCommandOutputBytes, size(kib)) },
	},
	{
		declaration{name: "checkpoint-store", secret: true, usage: "the `location` of checkpoints: an absolute directory, s3://BUCKET/PREFIX, or off (default: in the data directory)"},
		func(c *Config) target { return one(&c.CheckpointStore, optional(checkpointLocation)) },
	},
	{
		declaration{name: "checkpoint-delay", def: "5s", usage: "save a session once it has been quiet for this `duration`"},
		func(c *Config) target { return one(&c.CheckpointDelay, duration(0)) },
	},
	{
		declaration{name: "max-checkpoints", def: "64", usage: "the `number` of checkpoints kept for one session"},
		func(c *Config) target { return one(&c.MaxCheckpoints, integer(2)) },
	},
	{
		declaration{name: "max-checkpoint-bytes", def: "4g", usage: "the largest `size` of a checkpoint, before compression"},
		func(c *Config) target { return one(&c.MaxCheckpointBytes, size(kib)) },
	},
	{
		declaration{name: "build-network", usage: "the Docker `network` that image builds use, such as host"},
		func(c *Config) target { return one(&c.BuildNetwork, optional(word)) },
	},
	{
		declaration{name: "ca-bundle", path: true, usage: "a PEM `file` of further certificate authorities, trusted in builds and sandboxes, and for Redis, replicas and the upstream proxy"},
		func(c *Config) target { return one(&c.CABundle, optional(absolutePath)) },
	},
	{
		declaration{name: "pip-index-url", secret: true, usage: "the `URL` of the package index that pip uses, in place of PyPI"},
		func(c *Config) target { return one(&c.PipIndexURL, optional(urlWith("http", "https"))) },
	},
	{
		declaration{name: "upstream-proxy", secret: true, usage: "send the sandboxes' allowed traffic through the HTTP proxy at this `URL`"},
		func(c *Config) target { return one(&c.UpstreamProxy, optional(urlWith("http", "https"))) },
	},
	{
		declaration{name: "volume-driver", usage: "the Docker volume `driver` for sessions' files; one with quotas makes the disk limit hard"},
		func(c *Config) target { return one(&c.VolumeDriver, optional(word)) },
	},
	{
		declaration{name: "volume-option", list: true, pairs: true, commas: true, secret: true, usage: "a `key=value` option for the volume driver"},
		func(c *Config) target { return pairs(&c.VolumeOptions) },
	},
	{
		declaration{name: "log-format", def: "text", usage: "the `format` of the log: text or json"},
		func(c *Config) target { return one(&c.LogFormat, choice("text", "json")) },
	},
	{
		declaration{name: "log-level", def: "info", usage: "the lowest `level` that is logged: debug, info, warn or error"},
		func(c *Config) target { return one(&c.LogLevel, choice("debug", "info", "warn", "error")) },
	},
}

var profileSettings = []setting[Profile]{
	{
		declaration{name: "image", usage: "use this `image`, made by \"kernelboxd image build\", and build none"},
		func(p *Profile) target { return one(&p.Image, optional(word)) },
	},
	{
		declaration{name: "base-image", usage: "the Debian- or Ubuntu-like `image` with Python 3.11 or later to build on (default: python:3.12-slim)"},
		func(p *Profile) target { return one(&p.BaseImage, optional(word)) },
	},
	{
		declaration{name: "pip", list: true, commas: true, usage: "a Python `requirement` to add to the image"},
		func(p *Profile) target { return many(&p.Pip, requirement) },
	},
	{
		declaration{name: "apt", list: true, usage: "a Debian `package` to add to the image"},
		func(p *Profile) target { return many(&p.Apt, word) },
	},
	{
		declaration{name: "memory", def: "1g", usage: "the `size` of a sandbox's memory"},
		func(p *Profile) target { return one(&p.Limits.Memory, size(minMemory)) },
	},
	{
		declaration{name: "cpus", def: "1", usage: "the `number` of CPUs that a sandbox may use, such as 0.5"},
		func(p *Profile) target { return one(&p.Limits.CPUs, decimal(minCPUs)) },
	},
	{
		declaration{name: "pids", def: "256", usage: "the `number` of processes and threads in a sandbox"},
		func(p *Profile) target { return one(&p.Limits.PIDs, integer[int64](minPIDs)) },
	},
	{
		declaration{name: "disk", def: "2g", usage: "the `size` of all of a session's files"},
		func(p *Profile) target { return one(&p.Limits.Disk, size(minDisk)) },
	},
	{
		declaration{name: "isolation", usage: "the OCI `runtime` of sandboxes, such as runsc, or their RuntimeClass on Kubernetes (default: the engine's)"},
		func(p *Profile) target { return one(&p.Isolation, optional(word)) },
	},
	{
		declaration{name: "allow-host", list: true, usage: "a public `host` that sandboxes may reach: NAME[:PORT], *.NAME, pypi, or * for all"},
		func(p *Profile) target { return many(&p.AllowHosts, publicHost) },
	},
	{
		declaration{name: "allow-private-host", list: true, usage: "a `host` that sandboxes may reach even at a private address"},
		func(p *Profile) target { return many(&p.AllowPrivateHosts, privateHost) },
	},
	{
		declaration{name: "startup", usage: "Python `code` that each new kernel runs first"},
		func(p *Profile) target { return one(&p.Startup, anyText) },
	},
	{
		declaration{name: "pool", def: "2", usage: "the `number` of sandboxes kept ready"},
		func(p *Profile) target { return one(&p.Pool, integer(0)) },
	},
}

var tenantSettings = []setting[Tenant]{
	{
		declaration{name: "name"},
		func(t *Tenant) target { return one(&t.Name, identifier) },
	},
	{
		declaration{name: "keys", list: true, commas: true, secret: true},
		func(t *Tenant) target { return many(&t.Keys, apiKey) },
	},
	{
		declaration{name: "keys-file", path: true},
		func(t *Tenant) target { return one(&t.KeysFile, optional(absolutePath)) },
	},
	{
		declaration{name: "max-sessions"},
		func(t *Tenant) target { return one(&t.MaxSessions, integer(0)) },
	},
	{
		declaration{name: "profiles", list: true},
		func(t *Tenant) target { return many(&t.Profiles, identifier) },
	},
	{
		declaration{name: "rate-limit"},
		func(t *Tenant) target { return one(&t.RateLimit, decimal(0)) },
	},
	{
		declaration{name: "rate-burst"},
		func(t *Tenant) target { return one(&t.RateBurst, integer(1)) },
	},
}
