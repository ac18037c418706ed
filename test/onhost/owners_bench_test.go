package onhost

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"qtrace/internal/tracetest"
	"qtrace/test/harness"
	"qtrace/trace"
)

// BenchmarkOwners gives the peak resident set of a report on 100,000 registrations from 1,000 call sites.
// A live trace also has the decoder's state and the kernel's maps; test/inguest has the benchmark for that.
func BenchmarkOwners(b *testing.B) {
	const registrations, sites = 100_000, 1000
	path := filepath.Join(b.TempDir(), "app.qt")
	file, err := os.Create(path)
	harness.Must(b, err)
	w, lap := trace.NewWriter(file), tracetest.Lap{Device: "mlx5_0"}
	write := func(events ...trace.Event) {
		for _, event := range events {
			event.Head().Time /= 100_000 // so that it is no leak
			w.Write(event)
		}
	}
	write(slices.Concat([]trace.Event{lap.Start()}, lap.Create())...)
	stacks := make([]*trace.Stack, sites)
	for i := range stacks {
		stacks[i] = &trace.Stack{Site: 3}
		for depth, name := range []string{"ioctl", "ibv_cmd_reg_mr", "ibv_reg_mr_iova2", fmt.Sprint("site_", i), "serve", "main", "__libc_start_main", "_start"} {
			stacks[i].Frames = append(stacks[i].Frames, trace.Frame{Function: name, File: "/usr/bin/app", Offset: uint64(depth)})
		}
	}
	for n := 1; n <= registrations; n++ {
		events := lap.Register(n, "", trace.BackingPinned)
		buffer, call := events[0].(*trace.Buffer), events[1].(*trace.Control)
		buffer.Stack, call.Stack = stacks[n%sites], stacks[n%sites]
		write(&trace.Pin{Header: call.Header, Range: call.Range, PinnedBytes: call.PinnedBytes, MemlockLimit: trace.Unlimited},
			buffer, call, &trace.Residency{Header: call.Header, ID: buffer.ID, Pages: 256, Resident: 256})
	}
	write(&trace.Stop{Header: trace.Header{Time: lap.DeviceFault(registrations).Time}, Status: -1})
	harness.Must(b, w.Close())
	harness.Must(b, file.Close())

	qtrace := harness.Qtrace(b)
	for b.Loop() {
		report := exec.Command(qtrace, "report", path)
		text, err := report.Output()
		harness.Must(b, err)
		harness.Must(b, harness.Match(string(text), `^100,000 × mr `, `^site_\d+ +mr +100 +0 +100 +100 MiB `))
		b.ReportMetric(float64(report.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "MiB")
	}
}
