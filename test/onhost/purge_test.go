package onhost

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/harness"
)

const purgeCalls = 300_000

// requirePurges holds a report against what each thread of the workload does.
func requirePurges(t *testing.T, r *harness.Report, threads int) {
	t.Helper()
	r.RequireComplete(t)
	type total struct {
		Advice       string
		Calls, Bytes int
	}
	var got struct {
		Warnings []string
		Madvise  []total
		Buffers  []struct{ Madvise []total }
		Time     struct {
			Totals []struct {
				What  string
				Count int
			}
		}
	}
	r.Decode(&got)
	page, onRing, freed, stacks := os.Getpagesize(), threads*purgeCalls/10_000, threads*purgeCalls/3, threads-1
	dropped := 2*freed + onRing
	if len(got.Madvise) != 2 || len(got.Buffers) != 1 {
		t.Fatalf("%+v", got)
	}
	if stacks > 0 { // their size is the C library's choice
		got.Madvise[0].Bytes = min(got.Madvise[0].Bytes, dropped*page)
	}
	harness.Equal(t, "totals", []total{{"DONTNEED", dropped + stacks, dropped * page}, {"FREE", freed, 2 * freed * page}}, got.Madvise)
	harness.Equal(t, "calls on the ring", []total{{"DONTNEED", onRing, onRing * page}}, got.Buffers[0].Madvise)
	var timed int
	for _, total := range got.Time.Totals {
		if total.What == "madvise" {
			timed = total.Count
		}
	}
	harness.Equal(t, "calls in the account of time", dropped+stacks+freed, timed)
	if !strings.Contains(strings.Join(got.Warnings, "\n"), "are in the totals, but have no range") {
		t.Errorf("the warnings are %q", got.Warnings)
	}
}

// The tracer is stopped meanwhile, so the ring fills however slow the machine is.
func TestAFloodOfMadviseLosesNothing(t *testing.T) {
	harness.Workload(t, "purge")
	for _, threads := range []int{1, 3} {
		for _, outlivesTrace := range []bool{false, true} {
			m := harness.Host(t)
			job := m.Start(fmt.Sprintf("exec purge %d %d", threads, purgeCalls))
			job.Await("waiting")
			tracer := m.Attach("", "--record "+harness.RecordingFile, job.PID())
			m.Freeze(tracer.Job)
			job.Input("\n")
			job.Await("ready")
			if !outlivesTrace {
				job.CloseInput()
				job.Wait()
			}
			tracer.Signal(syscall.SIGCONT)
			var r *harness.Report
			if outlivesTrace {
				r = tracer.Stop(0)
			} else {
				r = tracer.Ended(0)
			}
			requirePurges(t, r, threads)
			harness.RequireSameReplay(t, filepath.Join(m.Dir, harness.RecordingFile), r.Raw, "")
		}
	}
}
