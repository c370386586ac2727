package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kernelboxd/kernelboxd/internal/session"
)

// sessionMetrics implements [session.Observer].
type sessionMetrics struct {
	queueTime, checkpointSize                    prometheus.Observer
	cellTime, bootTime, wakeTime, checkpointTime *prometheus.HistogramVec
	poolHits, poolMisses, deaths                 *prometheus.CounterVec
	checkpointAdded                              prometheus.Counter
}

func (m *Metrics) addSessionMetrics() {
	m.sessionMetrics = sessionMetrics{
		queueTime:       m.histogram("cell_queue_seconds", "How long cells waited for their turn.", anyDuration).WithLabelValues(),
		cellTime:        m.histogram("cell_duration_seconds", "How long cells ran.", anyDuration, "status"),
		bootTime:        m.histogram("sandbox_start_seconds", "From asking for a sandbox to a kernel that is ready.", slowDuration, "profile", "outcome"),
		wakeTime:        m.histogram("wake_duration_seconds", "How long hibernated sessions took to wake.", slowDuration, "outcome"),
		poolHits:        m.counter("pool_hits_total", "Times that a session found a sandbox ready.", "profile"),
		poolMisses:      m.counter("pool_misses_total", "Times that a session had to wait for a new sandbox.", "profile"),
		deaths:          m.counter("kernel_deaths_total", "Kernels that sessions lost.", "cause"),
		checkpointTime:  m.histogram("checkpoint_duration_seconds", "How long checkpoints took.", slowDuration, "kind", "outcome"),
		checkpointSize:  m.histogram("checkpoint_size_bytes", "Checkpoints' variables and files, before compression.", sizes).WithLabelValues(),
		checkpointAdded: m.counter("checkpoint_stored_bytes_total", "What checkpoints added to their store.").WithLabelValues(),
	}
	// Prometheus sees no increase in a series that appears with its first count.
	for _, cause := range session.Deaths() {
		m.deaths.WithLabelValues(cause)
	}
}

// WatchSessions reports the manager's sessions and pool at every scrape.
func (m *Metrics) WatchSessions(manager *session.Manager) {
	m.gauge("sessions", "Sessions that have a sandbox.", func(report reporter) {
		for phase, count := range manager.Phases() {
			report(count, string(phase))
		}
	}, "status")
	m.gauge("sessions_max", "How many sessions may have a sandbox.", func(report reporter) { report(manager.Capacity()) })
	m.gauge("pool_ready", "Sandboxes that wait for a session.", func(report reporter) {
		for profile, pool := range manager.Pool() {
			report(pool.Ready, profile)
		}
	}, "profile")
	m.gauge("pool_target", "How many sandboxes should wait for a session.", func(report reporter) {
		for profile, pool := range manager.Pool() {
			report(pool.Target, profile)
		}
	}, "profile")
}

func (s *sessionMetrics) CellQueued(waited time.Duration) { s.queueTime.Observe(waited.Seconds()) }

func (s *sessionMetrics) CellEnded(status session.Status, took time.Duration) {
	s.cellTime.WithLabelValues(string(status)).Observe(took.Seconds())
}

func (s *sessionMetrics) PoolAsked(profile string, hit bool) {
	hits, misses := s.poolHits.WithLabelValues(profile), s.poolMisses.WithLabelValues(profile)
	if hit {
		hits.Inc()
	} else {
		misses.Inc()
	}
}

func (s *sessionMetrics) SandboxBooted(profile string, took time.Duration, err error) {
	s.bootTime.WithLabelValues(profile, outcomeOf(err)).Observe(took.Seconds())
}

func (s *sessionMetrics) SessionWoken(took time.Duration, err error) {
	s.wakeTime.WithLabelValues(outcomeOf(err)).Observe(took.Seconds())
}

func (s *sessionMetrics) KernelDied(death string) { s.deaths.WithLabelValues(death).Inc() }

func (s *sessionMetrics) CheckpointEnded(kind, outcome string, took time.Duration) {
	s.checkpointTime.WithLabelValues(kind, outcome).Observe(took.Seconds())
}

func (s *sessionMetrics) CheckpointStored(bytes, added int64) {
	s.checkpointSize.Observe(float64(bytes))
	s.checkpointAdded.Add(float64(added))
}

func outcomeOf(err error) string {
	if err != nil {
		return "failed"
	}
	return "ok"
}
