package onhost

import (
	"fmt"
	"strings"
	"testing"

	"qtrace/test/harness"
)

func TestTwoThousandThreadsUnderALimitOfOpenFiles(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("exec strain")
	w.Do("park 2000")
	tracer := m.Attach("prlimit --nofile=1024:", "", w.ID)

	// With a hard limit there is no way, and that must not pass for a trace.
	limited := m.StartAttach("prlimit --nofile=1024:1024", "--duration 1ms --fail-on child-crash", w.ID).Wait()
	if limited.Status == 0 || !strings.Contains(limited.Stderr, "open files") {
		t.Errorf("under a hard limit: %s", limited)
	}

	before := w.KernelFaults()
	faults := w.Do("wake 2000")
	all := w.KernelFaults() - before
	r := tracer.Stop(0)
	if r.RequireExact(faults, "sq"); faults != 2000 || r.Faults() != all {
		t.Errorf("%d faults on the ring and %d in all, and the kernel counted %d", faults, r.Faults(), all)
	}
}

func TestRunLeavesTheLimitOfOpenFilesToItsCommand(t *testing.T) {
	m := harness.Host(t)
	w := m.StartTarget("ulimit -Sn 1024; " + harness.RunToReport + "-- strain")
	w.Do("park 2000")
	faults := w.Do("wake 2000")
	harness.Must(t, harness.Match(m.Run(fmt.Sprintf("cat /proc/%d/limits", w.ID)), `^Max open files +1024 `))
	w.Finish(0)
	m.Report("report.json").RequireExact(faults, "sq")
}

func TestAMillionFaults(t *testing.T)       { traceStorm(t, 1_000_000) }
func TestWideTenMillionFaults(t *testing.T) { traceStorm(t, 10_000_000) }

func traceStorm(t *testing.T, count int) {
	m := harness.Host(t)
	w := m.StartTarget("exec strain")
	tracer := m.Attach("", "", w.ID)
	before, faults := w.KernelFaults(), 0
	for range 10 {
		w.Do("storm %d", count/10)
		faults += w.Do("touch 1000")
	}
	all := w.KernelFaults() - before
	r := tracer.Stop(0)
	if r.RequireExact(faults, "sq"); r.Faults() != all || all < count {
		t.Errorf("%d faults in all, and the kernel counted %d", r.Faults(), all)
	}
	if !harness.Mentions(r.Warnings, "counted") {
		t.Errorf("no warning says that faults were only counted: %q", r.Warnings)
	}
}

func TestATerabyteSparseQueue(t *testing.T) {
	underRunAndAttach(t, "strain", noPreparation, func(w *harness.Target) int {
		faults := w.Do("sparse 1000")
		harness.Must(w.Machine.T, harness.Match(w.Machine.Run(fmt.Sprintf("qtrace ls -p %d --format json", w.ID)), `"bytes": 1099511627776`))
		return faults
	}, func(r *harness.Report, faults int) {
		if r.RequireExact(faults, "rq"); r.OfKind("rq")[0].Bytes != 1<<40 {
			r.T.Errorf("got %+v", r.OfKind("rq"))
		}
	})
}

func TestQueuesComeAndGoWithoutPause(t *testing.T) {
	const queues = 40_000
	m := harness.Host(t)
	w := m.StartTarget(harness.RunToReport + harness.LargeRing + "-- strain")
	faults := w.Do("churn %d", queues)
	w.Finish(0)
	r := m.Report("report.json")
	r.RequireExact(faults, "rq")
	if r.Count("rq") != queues || len(r.Buffers) >= queues || !harness.Mentions(r.Warnings, "summed up") {
		t.Errorf("%d queues in %d entries, with the warnings %q", r.Count("rq"), len(r.Buffers), r.Warnings)
	}
	for _, b := range r.Buffers {
		if b.Kind == "rq" && b.Faults.Datapath != max(1, b.Folded) {
			t.Fatalf("each queue took one fault, but not %+v", b)
		}
	}
}

func TestAHundredThousandAnnouncedBuffers(t *testing.T) {
	const queues = 100_000
	m := harness.Host(t)
	w := m.StartTarget(harness.RunToReport + harness.LargeRing + "-- strain")
	faults := w.Do("hoard %d", queues)
	m.Run(fmt.Sprintf("qtrace ls -p %d --format json -o listed.json", w.ID))
	w.Finish(0)
	traced, listed := m.Report("report.json"), m.Report("listed.json")
	traced.RequireExact(faults, "rq")
	listed.RequireComplete(t)
	if traced.Count("rq") != queues || listed.Count("rq") != queues {
		t.Errorf("run has %d queues and ls %d", traced.Count("rq"), listed.Count("rq"))
	}
}

// BenchmarkScale shows the tracer's own cost for an amount of work and for four
// times as much: its CPU time for each unit, and its peak memory, which takes in the ring.
func BenchmarkScale(b *testing.B) {
	for _, work := range []struct {
		command string
		amount  int
	}{{"storm", 2_500_000}, {"touch", 250_000}, {"churn", 50_000}, {"hoard", 25_000}, {"park", 500}} {
		for _, amount := range []int{work.amount, 4 * work.amount} {
			b.Run(fmt.Sprintf("%s/%d", work.command, amount), func(b *testing.B) {
				m := harness.Host(b)
				for b.Loop() {
					w := m.StartTarget("exec strain")
					tracer := m.Attach("", "", w.ID)
					w.Do("%s %d", work.command, amount)
					r := tracer.Stop(0)
					usage := harness.Usage(tracer.Job)
					b.ReportMetric(float64(usage.Utime.Nano()+usage.Stime.Nano())/float64(amount), "tracer-ns/unit")
					b.ReportMetric(float64(usage.Maxrss)/1024, "peak-MiB")
					b.ReportMetric(float64(r.Lost), "lost")
					w.Finish(0)
				}
			})
		}
	}
}
