package agent

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	passSeconds           prometheus.Histogram
	syncErrors, takeovers prometheus.Counter
	owned, faults         prometheus.Gauge
}

func newMetrics(registerer prometheus.Registerer) metrics {
	with := promauto.With(registerer)
	return metrics{
		passSeconds: with.NewHistogram(prometheus.HistogramOpts{
			Name: "fairlead_agent_sync_duration_seconds", Help: "Time to program and announce one round of changes.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
		syncErrors: with.NewCounter(prometheus.CounterOpts{Name: "fairlead_agent_sync_errors_total", Help: "Failures to program the data plane."}),
		takeovers:  with.NewCounter(prometheus.CounterOpts{Name: "fairlead_agent_takeovers_total", Help: "Times that this node became an address's owner."}),
		owned:      with.NewGauge(prometheus.GaugeOpts{Name: "fairlead_agent_owned_addresses", Help: "Addresses that this node owns."}),
		faults:     with.NewGauge(prometheus.GaugeOpts{Name: "fairlead_agent_faults", Help: "Faults and warnings in this node's report."}),
	}
}
