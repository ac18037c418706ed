package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"qtrace/internal/layout"
	"qtrace/report"
)

var (
	infoGauge      = gauge("qtrace_info", "Always 1; the labels say how the trace is taken.", "version", "kernel", "hooks")
	processesGauge = gauge("qtrace_processes", "Live processes that have an RDMA buffer.")
	buffersGauge   = gauge("qtrace_buffers", "Live buffers.", "device", "kind")
	bytesGauge     = gauge("qtrace_buffer_bytes", "Size of the live buffers.", "device", "kind")
	pinnedGauge    = gauge("qtrace_pinned_bytes", "Size of the live buffers that are pinned for a device.", "device")
	findingsGauge  = gauge("qtrace_live_findings", "Findings on processes that are still running.", "rule", "severity")
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// gauges collects the metrics that describe the present.
type gauges struct{ *Exporter }

// Describe implements [prometheus.Collector].
func (gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{infoGauge, processesGauge, buffersGauge, bytesGauge, pinnedGauge, findingsGauge, heldGauge, heldBytesGauge, memlockGauge} {
		out <- desc
	}
}

// Collect implements [prometheus.Collector].
func (g gauges) Collect(out chan<- prometheus.Metric) {
	g.mu.Lock()
	r := g.analyzer.Report()
	labels := map[string]string{}
	for i := range r.Buffers {
		name := r.Buffers[i].Device
		labels[name] = orNone(g.deviceLabel(name))
	}
	g.mu.Unlock()

	send := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	sendAll := func(desc *prometheus.Desc, values map[[2]string]uint64) {
		for labels, value := range values {
			send(desc, value, labels[:]...)
		}
	}
	buffers, bytes, pinned, owners := map[[2]string]uint64{}, map[[2]string]uint64{}, map[string]uint64{}, map[int]bool{}
	for i := range r.Buffers {
		if b := &r.Buffers[i]; b.Live {
			key := [2]string{labels[b.Device], b.Kind.String()}
			buffers[key]++
			bytes[key] += b.Bytes
			if held := b.PinnedBytes(); held > 0 {
				pinned[key[0]] += held
			}
			owners[b.PID] = true
		}
	}
	send(infoGauge, 1, layout.Printable(r.Version), layout.Printable(r.Host.Kernel), r.Hooks.String())
	send(processesGauge, uint64(len(owners)))
	sendAll(buffersGauge, buffers)
	sendAll(bytesGauge, bytes)
	for device, value := range pinned {
		send(pinnedGauge, value, device)
	}
	sendAll(findingsGauge, liveFindings(r))
	collectHeld(r, out)
}

func liveFindings(r *report.Report) map[[2]string]uint64 {
	findings := map[[2]string]uint64{}
	for _, finding := range r.Findings {
		findings[[2]string{finding.Rule, finding.Severity.String()}]++
	}
	return findings
}
