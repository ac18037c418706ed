package metrics

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"qtrace/analysis"
	"qtrace/internal/tracetest"
	"qtrace/trace"
)

func (e *Exporter) addAll(events []trace.Event) {
	for _, event := range events {
		e.Add(event)
	}
}

func TestObjectsAndDeviceFaults(t *testing.T) {
	e, lap, h := started(analysis.Options{}), tracetest.Lap{Device: "mlx5_0"}, trace.Header{PID: 812}
	e.live(lap)
	e.addAll(lap.Register(100, "secret", trace.BackingOnDemand))
	scrape(t, e, `qtrace_device_faults_total{device="mlx5_0"} 0`, `qtrace_memlock_used_ratio 0`)

	for n := 1; n <= 75; n++ {
		e.addAll(lap.Register(100+n, "secret", trace.BackingPinned))
	}
	prefetch := lap.DeviceFault(100)
	prefetch.Prefetch = true
	e.addAll([]trace.Event{
		lap.DeviceFault(100), lap.DeviceFault(100), prefetch, &trace.Invalidation{Header: h, ID: prefetch.ID, Cause: trace.InvalidatedByTask, Task: "secret"},
		&trace.Control{Header: h, Action: trace.ActionCreate, Object: trace.ObjectQP, Device: "mlx5_0", Errno: syscall.EINVAL},
		&trace.Usage{Header: h, PinnedBytes: 75 << 20, MemlockLimit: 100 << 20},
	})
	counters := []string{
		`qtrace_control_call_seconds_bucket{action="register",device="mlx5_0",object="mr",le="0.0001"} 0`,
		`qtrace_control_call_seconds_bucket{action="register",device="mlx5_0",object="mr",le="0.001"} 76`,
		`qtrace_control_call_failures_total{action="register",device="mlx5_0",object="mr"} 0`,
		`qtrace_control_call_failures_total{action="create",device="mlx5_0",object="qp"} 1`,
		`qtrace_registered_bytes_total{device="mlx5_0"} 7.86432e+07`,
		`qtrace_device_faults_total{device="mlx5_0"} 2`, `qtrace_device_stall_seconds_sum{device="mlx5_0"} 0.0001`,
		`qtrace_prefetches_total{device="mlx5_0"} 1`, `qtrace_invalidations_total{cause="task",device="mlx5_0"} 1`,
	}
	text := scrape(t, e, append(counters, `qtrace_held_objects{object="mr"} 76`, `qtrace_held_bytes{object="mr"} 7.86432e+07`, `qtrace_memlock_used_ratio 0.75`,
		`qtrace_live_findings{rule="pin-leak",severity="warning"} 1`)...)
	if strings.Contains(text, "secret") {
		t.Errorf("a label holds a name:\n%s", text)
	}

	e.Add(&trace.Exit{Header: trace.Header{PID: 812, Time: lap.DeviceFault(175).Time}})
	text = scrape(t, e, append(counters, `qtrace_memlock_used_ratio 0`, `qtrace_findings_total{rule="pin-leak",severity="warning"} 1`)...)
	if strings.Contains(text, "qtrace_held_objects{") {
		t.Errorf("an ended process is still in the gauges:\n%s", text)
	}
}

func TestCallSitesAndDevicesAddNoSeriesWithoutEnd(t *testing.T) {
	e := started(analysis.Options{})
	lines := func(from, to int) int {
		for pid := from; pid < to; pid++ {
			lap := tracetest.Lap{PID: pid, Device: fmt.Sprint("soft", pid)}
			e.addAll(append(lap.Register(1, fmt.Sprint("site", pid), trace.BackingOnDemand), lap.DeviceFault(1)))
		}
		return strings.Count(scrape(t, e), "\n")
	}
	if few, many := lines(1, 100), lines(100, 300); many != few {
		t.Errorf("the metrics grew from %d lines to %d", few, many)
	}
}
