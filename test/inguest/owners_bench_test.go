package inguest

import (
	"fmt"
	"regexp"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// BenchmarkMemoryForRegistrations has 100,000 of them from 1,000 call sites, and counts memory as test/bench
// does. It needs a guest for its device, and memory does not depend on the emulator's speed.
func BenchmarkMemoryForRegistrations(b *testing.B) {
	const targetMiB = 256
	g, err := guest.Boot(guest.Config{})
	harness.Must(b, err)
	defer func() { harness.Must(b, g.Close()) }()
	ctx := b.Context()
	must := func(result guest.Result, err error) guest.Result {
		b.Helper()
		if harness.Must(b, err); result.Status > 0 {
			b.Fatal(result)
		}
		return result
	}
	harness.Must(b, g.Install(ctx, harness.Qtrace(b)))
	harness.Must(b, g.Install(ctx, harness.Workload(b, "holders")))
	// Each session would otherwise get an equal share of the CPU, whatever its policy.
	must(g.Run(ctx, "echo 0 >/proc/sys/kernel/sched_autogroup_enabled"))
	for b.Loop() {
		// An emulated tracer is too slow for the workload, which therefore gets only the time that the tracer leaves on their CPU.
		workload := g.Start("HOLD=1 exec taskset 1 chrt --idle 0 holders rxe0 sites 100000")
		must(workload.Await(ctx, "ready"))
		pid, err := workload.PID(ctx)
		harness.Must(b, err)
		// The gate is inconclusive if an event was lost.
		tracer := g.Start(fmt.Sprintf(`GOMAXPROCS=2 taskset 1 /usr/bin/time -f 'peak %%M' sh -c 'echo $$ >pid; exec qtrace attach -p %d --fail-on register-churn'`, pid))
		must(tracer.Await(ctx, "tracing"))
		// Some of the kernel's maps are in the resident set too, and count once.
		inKernel := must(g.Run(ctx, `cd /proc/$(cat pid); awk '$1 == "memlock:" { sum += $2 / 1024 } /anon_inode:bpf-map/ { map = 1 }
			map && $1 == "Rss:" { sum -= $2; map = 0 } END { printf "%d", sum }' fdinfo/* smaps`)).Stdout
		workload.Input("\n")
		must(workload.Await(ctx, "holding"))
		must(g.Run(ctx, "kill -INT $(cat pid)"))
		result, err := tracer.Wait(ctx)
		harness.Must(b, err)
		workload.CloseInput()
		must(workload.Wait(ctx))

		resident := regexp.MustCompile(`peak (\d+)`).FindStringSubmatch(result.Stderr)
		if resident == nil {
			b.Fatal(result)
		}
		peak := float64(harness.ParseNumber(b, resident[1])+harness.ParseNumber(b, inKernel)) / 1024
		b.ReportMetric(peak, "MiB")
		b.Logf("%.0f MiB, of which %s KiB are in the kernel; the target is %d MiB", peak, inKernel, targetMiB)
		harness.Must(b, harness.Match(must(result, nil).Stdout, `^100,001 × mr `, `^site_\d+ .*mr +100 +0 +100 +400 KiB `))
		if peak > targetMiB {
			b.Error("the target is missed")
		}
	}
}
