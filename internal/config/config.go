// Package config reads the daemon's settings from flags, the environment and a
// YAML file, in that order of precedence.
//
// Each setting is declared once, in settings.go. Its flag, its environment
// variable and its key in the file all derive from that declaration.
package config

import (
	"path/filepath"
	"time"

	"github.com/kernelboxd/kernelboxd/container"
)

const (
	// OperatorTenant owns the sessions that are made with the operator's key.
	OperatorTenant = "default"
	// DefaultProfile is the profile that the top-level settings make.
	DefaultProfile = "default"
	// DefaultListen is where the daemon listens unless it is told otherwise.
	DefaultListen = "127.0.0.1:8080"
)

// Config is a checked set of settings. It holds secrets, so do not log it.
type Config struct {
	Listen       string
	AdvertiseURL string
	DataDir      string // absolute
	RedisURL     string // empty selects the embedded store
	Deployment   string
	APIKey       string // may be empty; OperatorKey gives the key in force
	TLSCert      string // an absolute path, or empty for plain HTTP
	TLSKey       string

	Runtime    string
	Kubernetes Kubernetes

	Timeout      time.Duration
	MaxTimeout   time.Duration
	QueueTimeout time.Duration
	DrainTimeout time.Duration
	IdleTTL      time.Duration
	Retention    time.Duration // 0 is for ever
	LeaseTTL     time.Duration
	ReapInterval time.Duration

	MaxOutputChars        int
	MaxSessions           int // 0 derives it from the machine's memory
	MaxQueue              int
	MaxRequests           int
	MaxCodeBytes          int64
	MaxUploadBytes        int64
	MaxStreamBytes        int64
	MaxDisplayBytes       int64
	MaxCommandOutputBytes int64

	CheckpointStore    string // as it was given; OpenCheckpoints reads it
	CheckpointDelay    time.Duration
	MaxCheckpoints     int
	MaxCheckpointBytes int64

	BuildNetwork  string
	CABundle      string // an absolute path, or empty
	PipIndexURL   string
	UpstreamProxy string
	VolumeDriver  string
	VolumeOptions map[string]string
	AllowOrigins  []string // as a browser sends them: lowercase, no trailing slash

	LogFormat string // "text" or "json"
	LogLevel  string // "debug", "info", "warn" or "error"

	Profiles map[string]Profile // always has DefaultProfile
	Tenants  []Tenant           // never has OperatorTenant
}

// Profile is a kind of sandbox that callers may choose by name.
type Profile struct {
	Image     string // ready-made; if empty, built from BaseImage, Pip and Apt
	BaseImage string // empty leaves the choice to package images
	Pip       []string
	Apt       []string

	Limits            container.Limits
	Isolation         string
	AllowHosts        []string
	AllowPrivateHosts []string
	Startup           string // Python
	Pool              int
}

// Tenant is a group of keys that share sessions.
type Tenant struct {
	Name        string
	Keys        []string // those in KeysFile too
	KeysFile    string
	MaxSessions int      // 0 is no quota
	Profiles    []string // the first is its default; empty allows only DefaultProfile
	RateLimit   float64  // calls a second; 0 is no limit
	RateBurst   int      // 0 derives it from RateLimit
}

// StorePath returns the embedded store's file.
func (c *Config) StorePath() string {
	return filepath.Join(c.DataDir, c.Deployment+".db")
}
