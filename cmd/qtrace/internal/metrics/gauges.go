package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"qtrace/internal/layout"
)

var (
	infoGauge      = gauge("qtrace_info", "Always 1; the labels say how the trace is taken.", "version", "kernel", "hooks")
	processesGauge = gauge("qtrace_processes", "Live processes that have an RDMA buffer.")
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// gauges collects the metrics that describe the present.
type gauges struct {
	*Exporter
	buffers, bytes, pinned, findings *prometheus.Desc
}

func newGauges(e *Exporter) gauges {
	byWorkload := func(name, help string, labels ...string) *prometheus.Desc {
		return gauge(name, help, append(labels, e.workloads.names...)...)
	}
	return gauges{
		Exporter: e,
		buffers:  byWorkload("qtrace_buffers", "Live buffers.", "device", "kind"),
		bytes:    byWorkload("qtrace_buffer_bytes", "Size of the live buffers.", "device", "kind"),
		pinned:   byWorkload("qtrace_pinned_bytes", "Size of the live buffers that are pinned for a device.", "device"),
		findings: byWorkload("qtrace_live_findings", "Findings on processes that are still running.", "rule", "severity"),
	}
}

// A gaugeKey is one series. second is "" for a gauge with one label of its own.
type gaugeKey struct {
	desc          *prometheus.Desc
	first, second string
	workload      *workload
}

// Describe implements [prometheus.Collector].
func (g gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{infoGauge, processesGauge, g.buffers, g.bytes, g.pinned, g.findings, heldGauge, heldBytesGauge, memlockGauge} {
		out <- desc
	}
}

// Collect implements [prometheus.Collector].
func (g gauges) Collect(out chan<- prometheus.Metric) {
	g.mu.Lock()
	r := g.analyzer.Report()
	g.retireWorkloads()
	values, owners := map[gaugeKey]uint64{}, map[int]bool{}
	for i := range r.Buffers {
		if b := &r.Buffers[i]; b.Live {
			device, kind, workload := orNone(g.deviceLabel(b.Device)), orNone(b.Kind.String()), g.workloads.of(b.PID)
			values[gaugeKey{g.buffers, device, kind, workload}]++
			values[gaugeKey{g.bytes, device, kind, workload}] += b.Bytes
			if held := b.PinnedBytes(); held > 0 {
				values[gaugeKey{g.pinned, device, "", workload}] += held
			}
			owners[b.PID] = true
		}
	}
	for _, f := range r.Findings {
		values[gaugeKey{g.findings, f.Rule, f.Severity.String(), g.workloads.of(f.PID)}]++
	}
	g.mu.Unlock()

	send := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	send(infoGauge, 1, layout.Printable(r.Version), layout.Printable(r.Host.Kernel), r.Hooks.String())
	send(processesGauge, uint64(len(owners)))
	for key, value := range values {
		labels := []string{key.first}
		if key.desc != g.pinned {
			labels = append(labels, key.second)
		}
		send(key.desc, value, append(labels, key.workload.values...)...)
	}
	collectHeld(r, out)
}
