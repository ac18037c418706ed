package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"qtrace/report"
)

const lostFault = "fault"

// stallBuckets reach from a first touch, through a huge page, to a read from swap.
var stallBuckets = []float64{1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 1e-4, 2.5e-4, 1e-3, 1e-2, 0.1}

// counters are the metrics that outlive the processes that fed them.
type counters struct {
	faults, kernelFaults     *prometheus.CounterVec
	stall                    *prometheus.HistogramVec
	findings                 *prometheus.CounterVec
	madvise, madviseFailures *prometheus.CounterVec
	lost                     *prometheus.CounterVec
	blindSpots               prometheus.Counter
	objects                  objectCounters
	warmed, leftCold         *prometheus.CounterVec // with no series unless warming was asked for
	registered               []prometheus.Collector
}

func newCounters(workload []string) counters {
	var c counters
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vector := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		c.registered = append(c.registered, vector)
		return vector
	}
	c.faults = counter("qtrace_faults_total", "Page faults on the CPU in traced processes.",
		append([]string{"device", "kind", "phase", "verb", "cause"}, workload...)...)
	c.kernelFaults = counter("qtrace_kernel_faults_total", "Faults that the kernel took by itself to populate or pin memory.", "phase")
	c.findings = counter("qtrace_findings_total", "Times that a rule fired; for datapath-fault, the faults.", "rule", "severity")
	c.madvise = counter("qtrace_madvise_calls_total", "Calls of madvise and process_madvise.", "advice")
	c.madviseFailures = counter("qtrace_madvise_failures_total", "Calls of madvise and process_madvise that failed.", "advice")
	c.lost = counter("qtrace_lost_events_total", "Events that happened and that qtrace did not get.", "type")
	c.blindSpots = counter("qtrace_blind_spots_total", "Devices and processes that qtrace could not see into; its log names each.").WithLabelValues()
	c.warmed = counter("qtrace_warmed_pages_total", "Pages whose faults qtrace took in advance. It is there only with --warm.")
	c.leftCold = counter("qtrace_left_cold_pages_total", "Pages that --warm left cold, each time that it did.", "reason")
	c.stall = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "qtrace_stall_seconds", Help: "Time that a thread spent in a page fault.", Buckets: stallBuckets,
	}, append([]string{"device", "kind", "phase"}, workload...))
	c.objects = newObjectCounters()
	c.registered = append(append(c.registered, c.stall), c.objects.collectors()...)

	// increase() misses a series' first value, and one lap of faults may be all
	// that there ever is. So what the alerts read starts at zero.
	for _, rule := range report.Rules() {
		// A finding may have any severity. The first value past the last prints as a number.
		for severity := report.SeverityNote; severity.String() != strconv.Itoa(int(severity)); severity++ {
			c.findings.WithLabelValues(rule.Name, severity.String())
		}
	}
	c.lost.WithLabelValues(lostFault)
	c.lost.WithLabelValues(other)
	return c
}
