package metrics

import (
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Server returns a server that has the metrics at /metrics. It offers no
// report: that holds addresses, and whoever can connect is not known.
func (e *Exporter) Server() *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(e.counters.registered...)
	registry.MustRegister(newGauges(e), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	// A scrape holds up the events for as long as a report takes, so few may wait.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "qtrace: the metrics are at /metrics\n") // a client that left needs no answer
	})
	return &http.Server{
		Handler:      mux,
		ReadTimeout:  10 * time.Second,
		WriteTimeout: time.Minute,
		IdleTimeout:  5 * time.Minute,
	}
}
