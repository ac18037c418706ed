package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"qtrace/analysis"
	"qtrace/report"
	"qtrace/trace"
)

var (
	heldGauge      = gauge("qtrace_held_objects", "RDMA objects that live processes hold.", "object")
	heldBytesGauge = gauge("qtrace_held_bytes", "What those objects keep pinned, as VmPin counts it.", "object")
	memlockGauge   = gauge("qtrace_memlock_used_ratio", "The highest share of its memlock limit that a live process has pinned.")
)

// callBuckets reach from a small queue to a registration of many gigabytes.
var callBuckets = []float64{1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10}

var invalidationCauses = map[trace.InvalidationCause]string{
	trace.InvalidatedByKernel: "kernel", trace.InvalidatedByCall: "call", trace.InvalidatedByFork: "fork",
	trace.InvalidatedByFault: "fault", trace.InvalidatedByTask: "task",
}

// objectCounters count control calls, and what devices do on on-demand memory.
type objectCounters struct {
	calls, deviceStall                                            *prometheus.HistogramVec
	failures, registered, deviceFaults, prefetches, invalidations *prometheus.CounterVec
}

func newObjectCounters() objectCounters {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	return objectCounters{
		calls:         histogram("qtrace_control_call_seconds", "Time in a call that creates, changes or destroys an RDMA object.", callBuckets, "device", "object", "action"),
		failures:      counter("qtrace_control_call_failures_total", "Those calls that failed.", "device", "object", "action"),
		registered:    counter("qtrace_registered_bytes_total", "Bytes that registrations have pinned, each time anew.", "device"),
		deviceFaults:  counter("qtrace_device_faults_total", "Faults of a device on on-demand registrations.", "device"),
		deviceStall:   histogram("qtrace_device_stall_seconds", "Time that the kernel took to serve a device's fault.", stallBuckets, "device"),
		prefetches:    counter("qtrace_prefetches_total", "Ranges of on-demand registrations that a program had prefetched.", "device"),
		invalidations: counter("qtrace_invalidations_total", "Times that the kernel took on-demand pages back from a device.", "device", "cause"),
	}
}

func (c *objectCounters) collectors() []prometheus.Collector {
	return []prometheus.Collector{c.calls, c.failures, c.registered, c.deviceFaults, c.deviceStall, c.prefetches, c.invalidations}
}

func (e *Exporter) observeObjects(event trace.Event, about analysis.Attribution) {
	c := &e.counters.objects
	deviceOfBuffer := func() string {
		if about.Buffer == nil {
			return none
		}
		return orNone(e.deviceLabel(about.Buffer.Device))
	}
	switch event := event.(type) {
	case *trace.Control:
		e.addDevice(event.Device)
		device := orNone(e.deviceLabel(event.Device))
		labels := []string{device, orNone(event.Object.String()), event.Action.String()}
		c.calls.WithLabelValues(labels...).Observe(event.Duration.Seconds())
		if failures := c.failures.WithLabelValues(labels...); event.Errno != 0 {
			failures.Inc()
		}
		if event.Action == trace.ActionRegister && event.Succeeded() {
			c.registered.WithLabelValues(device).Add(float64(event.HeldBytes))
		}
	case *trace.Buffer:
		if event.DeviceWatched { // so that increase() sees the first faults
			c.deviceFaults.WithLabelValues(deviceOfBuffer())
		}
	case *trace.DeviceFault:
		if event.Prefetch {
			c.prefetches.WithLabelValues(deviceOfBuffer()).Inc()
			return
		}
		c.deviceFaults.WithLabelValues(deviceOfBuffer()).Inc()
		c.deviceStall.WithLabelValues(deviceOfBuffer()).Observe(event.Duration.Seconds())
	case *trace.Invalidation:
		cause, known := invalidationCauses[event.Cause]
		if !known {
			cause = other
		}
		c.invalidations.WithLabelValues(deviceOfBuffer(), cause).Inc()
	}
}

func collectHeld(r *report.Report, out chan<- prometheus.Metric) {
	sums := map[trace.Object]report.Owner{}
	for i := range r.Owners {
		sum := sums[r.Owners[i].Object]
		sum.Add(&r.Owners[i])
		sums[r.Owners[i].Object] = sum
	}
	for object, sum := range sums {
		out <- prometheus.MustNewConstMetric(heldGauge, prometheus.GaugeValue, float64(sum.Held), orNone(object.String()))
		out <- prometheus.MustNewConstMetric(heldBytesGauge, prometheus.GaugeValue, float64(sum.HeldBytes), orNone(object.String()))
	}
	var highest float64
	for _, p := range r.Processes {
		if p.Live && p.MemlockLimit > 0 {
			highest = max(highest, float64(p.PinnedBytes)/float64(p.MemlockLimit))
		}
	}
	out <- prometheus.MustNewConstMetric(memlockGauge, prometheus.GaugeValue, highest)
}
