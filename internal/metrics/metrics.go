// Package metrics counts what the daemon does, for Prometheus. No label takes
// its values from a caller, so the number of series is bounded.
package metrics

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const prefix = "kernelboxd_"

var (
	// anyDuration spans a warm cell's few milliseconds and the longest timeout.
	anyDuration  = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 3600}
	slowDuration = []float64{.05, .1, .25, .5, 1, 2, 4, 8, 15, 30, 60, 180, 600}
	sizes        = prometheus.ExponentialBuckets(16<<10, 4, 10)
)

// Metrics are one daemon's figures, and the handler that serves them.
type Metrics struct {
	http.Handler
	sessionMetrics
	registry *prometheus.Registry

	requests, throttled, failures, forwarded *prometheus.CounterVec
	requestTime                              *prometheus.HistogramVec
}

// New starts every count at zero.
func New(version string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	m.Handler = promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.gauge("build_info", "Always 1.", func(report reporter) { report(1, version) }, "version")
	m.requests = m.counter("requests_total", "Requests from clients that have ended.", "route", "status")
	m.requestTime = m.histogram("request_duration_seconds", "From a request's headers to the end of its response.", anyDuration, "route")
	m.throttled = m.counter("throttled_total", "Calls that were refused with 429.", "tenant", "reason")
	m.failures = m.counter("failures_total", "Calls that failed with a status of 500 or more.", "code")
	m.forwarded = m.counter("forwarded_total", "Attempts to pass a call to another replica.", "outcome")
	m.addSessionMetrics()
	return m
}

// RequestEnded takes a route's pattern, and never a path.
func (m *Metrics) RequestEnded(route string, status int, took time.Duration) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	m.requestTime.WithLabelValues(route).Observe(took.Seconds())
}

// Throttled counts a 429 by its problem's code.
func (m *Metrics) Throttled(tenant, code string) { m.throttled.WithLabelValues(tenant, code).Inc() }

// Failed counts a failure of the daemon's by its problem's code.
func (m *Metrics) Failed(code string) { m.failures.WithLabelValues(code).Inc() }

// Forwarded counts a call to another replica.
func (m *Metrics) Forwarded(outcome string) { m.forwarded.WithLabelValues(outcome).Inc() }

// WatchRequests reports each tenant's open requests at every scrape.
func (m *Metrics) WatchRequests(byTenant func() map[string]int) {
	m.gauge("requests_in_flight", "Requests that count towards --max-requests.", func(report reporter) {
		for tenant, count := range byTenant() {
			report(count, tenant)
		}
	}, "tenant")
}

// WatchCertificate reports when the certificate in use expires.
func (m *Metrics) WatchCertificate(expiry func() time.Time) {
	m.gauge("certificate_expiry_timestamp_seconds", "When the TLS certificate expires.", func(report reporter) { report(int(expiry().Unix())) })
}

// WatchLog reports how many lines the log has dropped.
func (m *Metrics) WatchLog(dropped func() int64) {
	options := prometheus.CounterOpts{Name: prefix + "log_lines_dropped_total", Help: "Lines that were dropped because the log was not being read."}
	m.registry.MustRegister(prometheus.NewCounterFunc(options, func() float64 { return float64(dropped()) }))
}

func (m *Metrics) counter(name, help string, labels ...string) *prometheus.CounterVec {
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	m.registry.MustRegister(counter)
	return counter
}

func (m *Metrics) histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	histogram := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, labels)
	m.registry.MustRegister(histogram)
	return histogram
}

type reporter func(value int, labels ...string)

// gauge adds a figure that is read at each scrape, and so costs a call nothing.
func (m *Metrics) gauge(name, help string, read func(reporter), labels ...string) {
	m.registry.MustRegister(gauge{prometheus.NewDesc(prefix+name, help, labels, nil), read})
}

type gauge struct {
	description *prometheus.Desc
	read        func(reporter)
}

func (g gauge) Describe(out chan<- *prometheus.Desc) { out <- g.description }

func (g gauge) Collect(out chan<- prometheus.Metric) {
	g.read(func(value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(g.description, prometheus.GaugeValue, float64(value), labels...)
	})
}
