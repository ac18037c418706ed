package metrics

import (
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"

	"qtrace/cmd/qtrace/internal/snapshot"
	"qtrace/internal/layout"
)

// CountSnapshots adds the flight recorder's metric, and returns the function that counts. It must precede [Exporter.Server].
func (e *Exporter) CountSnapshots(dir string) func(snapshot.Outcome) {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "qtrace_snapshots_total", Help: "Snapshots that were written or failed, and intervals in which triggers were skipped.",
		ConstLabels: prometheus.Labels{"directory": layout.Printable(dir)},
	}, []string{"result"})
	for _, outcome := range []snapshot.Outcome{snapshot.Written, snapshot.Failed, snapshot.Skipped} {
		counter.WithLabelValues(outcome.String())
	}
	e.counters.registered = append(e.counters.registered, counter)
	return func(outcome snapshot.Outcome) { counter.WithLabelValues(outcome.String()).Inc() }
}
