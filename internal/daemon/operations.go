package daemon

import (
	"github.com/kernelboxd/kernelboxd/internal/certs"
	"github.com/kernelboxd/kernelboxd/internal/config"
	"github.com/kernelboxd/kernelboxd/internal/metrics"
)

// Scheme is that of the daemon's own URL.
func Scheme(cfg *config.Config) string {
	if cfg.TLSCert != "" {
		return "https"
	}
	return "http"
}

func peerTrust(options *Options) (certs.Trust, error) {
	trust := certs.Trust{Own: options.Certificate}
	bundle, err := options.Config.ReadCABundle()
	if options.Config.RedisURL != "" { // read now, and not within the time limit of a handshake
		trust.Roots = certs.Roots(bundle)
	}
	return trust, err
}

func newMetrics(options *Options) *metrics.Metrics {
	figures := metrics.New(options.Version)
	figures.WatchLog(options.DroppedLogLines)
	if options.Certificate != nil {
		figures.WatchCertificate(options.Certificate.Expiry)
	}
	return figures
}
