package inguest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// The clock counts instructions, and nothing takes the one CPU from the workload. So its own
// times have neither the emulator's pauses nor the tracer's work in them.
func TestWideCallTimesAgreeWithTheWorkloadsClock(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{CountedTime: true, CPUs: 1})
	g.Workloads("controls")
	g.Set("/proc/sys/kernel/sched_rt_runtime_us", "-1")
	for _, hooks := range []string{"fentry", "tracepoint"} {
		r, result := g.Trace(harness.LargeRing+"--hooks "+hooks, "LARGE=1 chrt --fifo 1 controls 6 400")
		r.RequireComplete(t)
		steps, shares := controlSteps(result.Stdout), map[string][]float64{}
		if len(steps) < 400 {
			t.Fatal(result)
		}
		var timed time.Duration
		for _, e := range recordedEvents(g) {
			if len(steps) == 0 || e.PID != steps[0].pid {
				continue
			}
			if e.Type == "control" {
				timed += e.Duration
			}
			if e.Advice != "NORMAL" {
				continue
			}
			step := steps[0]
			// The verb of a queue also has the provider's own work, such as clearing the ring.
			if step.object != "mr" {
				step.took = step.inCalls
			}
			if step.action != "-" && step.took > time.Millisecond {
				call := step.action + " " + step.object
				shares[call] = append(shares[call], float64(timed)/float64(step.took))
			}
			steps, timed = steps[1:], 0
		}
		for _, call := range slices.Sorted(maps.Keys(shares)) {
			of := slices.Sorted(slices.Values(shares[call]))
			t.Logf("%s, %s: %d calls; least %.3f, median %.3f, most %.3f", hooks, call, len(of), of[0], of[len(of)/2], of[len(of)-1])
			if of[0] < 0.9 || of[len(of)-1] > 1 {
				t.Errorf("%s, %s: timed at %.2f of the workload's own clock", hooks, call, of)
			}
		}
		if len(shares["register mr"]) < 20 || len(shares["create qp"]) == 0 {
			t.Errorf("%s: too few long calls: %v", hooks, shares)
		}
	}
}
