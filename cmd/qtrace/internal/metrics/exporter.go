// Package metrics turns a trace without end into Prometheus metrics.
//
// Every label has a small, fixed set of values, so that no traced process can
// make the number of series grow. None holds an address, a queue number, a PID
// or a name that a process chose. Those of a [Label] come only on request, and
// for a limited number of workloads at a time.
package metrics

import (
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"qtrace/analysis"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// maxDevices bounds the device label. SR-IOV and soft devices come and go under new names.
const maxDevices = 64

// Label values for what has no name, or one too many.
const (
	none  = "none"
	other = "other"
)

// Exporter counts a stream's events. It is safe for concurrent use.
type Exporter struct {
	mu       sync.Mutex
	analyzer *analysis.Analyzer
	counters counters
	devices  map[string]string // label values, by name
	series   map[faultKey]faultSeries

	workloads *workloads
}

type faultKey struct {
	device string
	kind   trace.Kind
	phase  report.Phase
	verb   trace.Verb
	cause  trace.Cause

	workload *workload
}

// faultSeries saves hashing the labels for each fault.
type faultSeries struct {
	count prometheus.Counter
	stall prometheus.Observer
}

// New returns an Exporter for what the options leave in scope.
func New(options analysis.Options, labels ...Label) *Exporter {
	e := &Exporter{workloads: newWorkloads(labels), devices: map[string]string{}, series: map[faultKey]faultSeries{}}
	e.counters = newCounters(e.workloads.names)
	options.ForgetEnded, options.Observer = true, e.observe
	options.OnFinding = func(rule string, severity report.Severity, count uint64) {
		e.counters.findings.WithLabelValues(rule, severity.String()).Add(float64(count))
	}
	e.analyzer = analysis.New(options)
	return e
}

// Add takes the next event.
func (e *Exporter) Add(event trace.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.analyzer.Add(event)
}

func (e *Exporter) observe(event trace.Event, about analysis.Attribution) {
	if e.observeWorkloads(event); about.Omitted {
		return
	}
	switch event := event.(type) {
	case *trace.Buffer:
		if about.Buffer != nil {
			e.addDevice(about.Buffer.Device)
		}
	case *trace.Fault:
		key := faultKey{phase: about.Phase, verb: event.Verb, cause: event.Cause, workload: e.workloads.of(event.PID)}
		if about.Buffer != nil {
			key.device, key.kind = e.deviceLabel(about.Buffer.Device), about.Buffer.Kind
		}
		series := e.seriesOf(key)
		series.count.Inc()
		if event.Duration > 0 {
			series.stall.Observe(event.Duration.Seconds())
		}
	case *trace.Tally:
		e.seriesOf(faultKey{workload: e.workloads.of(event.PID)}).count.Add(float64(event.Faults))
	case *trace.Populate:
		e.counters.kernelFaults.WithLabelValues(report.PhasePopulate.String()).Add(float64(event.Faults))
	case *trace.Pin:
		e.counters.kernelFaults.WithLabelValues(report.PhasePin.String()).Add(float64(event.Faults))
	case *trace.Advise:
		advice := event.Advice.String()
		if _, err := strconv.Atoi(advice); err == nil { // a process may pass any number
			advice = other
		}
		e.counters.madvise.WithLabelValues(advice).Inc()
		if failures := e.counters.madviseFailures.WithLabelValues(advice); event.Errno != 0 {
			failures.Inc()
		}
	case *trace.AdviceTally:
		e.counters.madvise.WithLabelValues(event.Advice.String()).Add(float64(event.Calls))
	case *trace.Warming:
		e.counters.warmed.WithLabelValues()
	case *trace.Warm:
		e.counters.warmed.WithLabelValues().Add(float64(event.Warmed))
		for _, left := range event.Left {
			e.counters.leftCold.WithLabelValues(left.Reason.String()).Add(float64(left.Pages))
		}
	case *trace.Loss:
		e.counters.lost.WithLabelValues(lostFault).Add(float64(event.Faults))
		e.counters.lost.WithLabelValues(other).Add(float64(event.Others))
	case *trace.Notice:
		if event.Incomplete {
			e.counters.blindSpots.Inc()
		}
	}
	e.observeObjects(event, about)
}

// addDevice gives out the labels in the order of the events, so that they do not depend on when scrapes come.
func (e *Exporter) addDevice(name string) {
	if _, known := e.devices[name]; !known && name != "" && len(e.devices) < maxDevices {
		e.devices[name] = layout.Printable(name)
	}
}

func (e *Exporter) deviceLabel(name string) string {
	if label, known := e.devices[name]; known || name == "" {
		return label
	}
	return other
}

func (e *Exporter) seriesOf(key faultKey) faultSeries {
	series, known := e.series[key]
	if !known {
		device, kind, phase := orNone(key.device), orNone(key.kind.String()), orNone(key.phase.String())
		series = faultSeries{
			count: e.counters.faults.WithLabelValues(append([]string{device, kind, phase, orNone(key.verb.String()), key.cause.String()}, key.workload.values...)...),
			stall: e.counters.stall.WithLabelValues(append([]string{device, kind, phase}, key.workload.values...)...),
		}
		e.series[key] = series
	}
	return series
}

// orNone avoids the empty value, which Prometheus takes for no label at all.
func orNone(value string) string {
	if value == "" {
		return none
	}
	return value
}
