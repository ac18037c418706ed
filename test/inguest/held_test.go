package inguest

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// objectEvent has the fields of the control, holding, pin and unpin events of --format jsonl.
type objectEvent struct {
	Type, Action, Device, Object, Advice, Error, Access, Via string
	PID, Number, Bytes, Faults                               int
	Unfinished, Killed, Gone                                 bool

	ID          int           `json:"object_id"`
	HeldBytes   int           `json:"held_bytes"`
	PinnedBytes int           `json:"pinned_bytes"`
	PinFaults   int           `json:"pin_faults"`
	Duration    time.Duration `json:"duration_ns"`
	PinTime     time.Duration `json:"pin_ns"`
	CallSite    string        `json:"call_site"`
}

func recordedEvents(g *harness.Guest) (events []objectEvent) {
	g.T.Helper()
	for line := range strings.Lines(harness.Replay(g.T, "--format", "jsonl", filepath.Join(g.Dir, harness.RecordingFile))) {
		var e objectEvent
		harness.Must(g.T, json.Unmarshal([]byte(line), &e))
		events = append(events, e)
	}
	return events
}

// controlStep is a line of the workload controls.
type controlStep struct {
	pid, number, vmPin int
	took, inCalls      time.Duration
	action, object     string
	errno              syscall.Errno
}

func controlSteps(output string) (steps []controlStep) {
	for line := range strings.Lines(output) {
		var s controlStep
		if _, err := fmt.Sscanf(line, "step %d %d %d %d %s %s %d %d", &s.pid, &s.number, &s.vmPin, &s.took, &s.action, &s.object, &s.errno, &s.inCalls); err == nil {
			steps = append(steps, s)
		}
	}
	return steps
}

// heldObjects follows the objects of a process through its events.
type heldObjects map[int]objectEvent

func (held heldObjects) add(e objectEvent) {
	switch {
	case e.ID == 0:
	case e.Gone, e.Error == "" && (e.Action == "destroy" || e.Action == "deregister"):
		delete(held, e.ID)
	default:
		held[e.ID] = e
	}
}

func (held heldObjects) bytes() (sum int) {
	for _, e := range held {
		sum += e.HeldBytes
	}
	return sum
}

// checkSteps compares a process's events with what it says of each step. It returns what is held after the last.
func checkSteps(t *testing.T, events []objectEvent, steps []controlStep) heldObjects {
	t.Helper()
	held, pinned := heldObjects{}, 0
	var calls []objectEvent
	var shares []float64
	for _, e := range events {
		if e.PID != steps[0].pid {
			continue
		}
		switch held.add(e); e.Type {
		case "unpin":
			pinned = e.PinnedBytes
		case "control":
			calls, pinned = append(calls, e), e.PinnedBytes
		}
		if e.Advice != "NORMAL" {
			continue
		}
		step := steps[0]
		if held.bytes() != step.vmPin || pinned != step.vmPin {
			t.Fatalf("step %+v: objects hold %d bytes and the process has %d pinned; its calls: %+v", step, held.bytes(), pinned, calls)
		}
		// mthca's provider also registers the memory of each queue.
		matching := slices.DeleteFunc(slices.Clone(calls), func(c objectEvent) bool { return c.Action != step.action || c.Object != step.object })
		if step.action != "-" && (len(matching) != 1 || len(calls) > 1 && calls[0].Device != "mthca0") {
			t.Fatalf("step %+v has the calls %+v", step, calls)
		}
		for _, c := range matching {
			if c.Error != unix.ErrnoName(step.errno) || c.Duration <= 0 || c.Duration > step.took || c.PinTime > c.Duration || c.PinFaults > c.Faults ||
				c.Unfinished || c.Device == "" || c.CallSite == "" || c.Object == "mr" && c.Bytes == 0 {
				t.Errorf("step %+v has the call %+v", step, c)
			}
			if c.Action == "register" && c.Bytes == 8<<20 {
				shares = append(shares, float64(c.Duration)/float64(step.took))
				harness.Equal(t, "faults, access and site of a registration of untouched memory", "2048 local-write register_untouched_memory",
					fmt.Sprint(c.PinFaults, " ", c.Access, " ", c.CallSite))
			}
		}
		if calls, steps = nil, steps[1:]; len(steps) == 0 {
			t.Logf("long registrations, as parts of the workload's own clock: %.3f", shares)
			// A thread can be preempted outside the kernel in one verb, but not in all.
			if len(shares) == 0 || slices.Max(shares) < 0.9 {
				t.Errorf("the long registrations were timed at %.2f of the workload's own clock", shares)
			}
			return held
		}
	}
	t.Fatalf("the trace ends before step %+v", steps[0])
	return nil
}

// checkListed compares held objects with the output of `rdma res`. That has no WQs,
// and only counts the QPs of the stand-in, which cannot be queried.
func checkListed(g *harness.Guest, held heldObjects, listing string, pid int) {
	g.T.Helper()
	want, wantCounts := listedObjects(g.T, listing), map[string]int{}
	maps.DeleteFunc(want, func(o harness.RDMAObject, _ bool) bool { return o.PID != pid })
	for _, m := range qpCountLine.FindAllStringSubmatch(listing, -1) {
		if m[1] != "rxe0" && m[2] != "0" {
			wantCounts[m[1]] = int(harness.ParseNumber(g.T, m[2]))
		}
	}
	got, gotCounts := map[harness.RDMAObject]bool{}, map[string]int{}
	for _, e := range held {
		if e.Object == "qp" && e.Device != "rxe0" {
			gotCounts[e.Device]++
		} else if e.Object != "wq" && e.Object != "context" {
			got[harness.RDMAObject{PID: pid, Device: e.Device, Object: e.Object, Number: e.Number}] = true
		}
	}
	harness.Equal(g.T, "held QPs of the stand-in, against rdma res", wantCounts, gotCounts)
	if harness.Equal(g.T, "held objects, against rdma res", want, lessType(got, unlistedType(g))); len(want) < 10 {
		g.T.Errorf("rdma res lists only %v", want)
	}
}

// checkOwners compares the report with what the process held when it exited.
func checkOwners(r *harness.Report, held heldObjects) {
	var report struct {
		Owners []struct {
			Object    string
			Held      int
			HeldBytes int `json:"held_bytes"`
		}
	}
	r.Decode(&report)
	want, got := map[string]int{"bytes": held.bytes()}, map[string]int{}
	for _, e := range held {
		want[e.Object]++
	}
	for _, owner := range report.Owners {
		if owner.Held > 0 {
			got[owner.Object] += owner.Held
			got["bytes"] += owner.HeldBytes
		}
	}
	harness.Equal(r.T, "what the owners hold", want, got)
}

func checkHeld(g *harness.Guest, r *harness.Report, steps []controlStep, listing string) {
	g.T.Helper()
	r.RequireComplete(g.T)
	held := checkSteps(g.T, recordedEvents(g), steps)
	checkListed(g, held, listing, steps[0].pid)
	checkOwners(r, held)
}

var qpCountLine = regexp.MustCompile(`(?m)^\d+: (\S+): .* qp (\d+) `)

// A list of all QPs would end at the first of the stand-in's.
const listObjects = "rdma res; rdma res show qp link rxe0; for type in cq srq mr; do rdma res show $type || true; done"

func traceRandomCalls(g *harness.Guest, flags string, seed, steps int) {
	g.T.Helper()
	tr := g.StartTrace(flags, fmt.Sprint("controls ", seed, " ", steps))
	said := controlSteps(tr.Await("holding").Stdout)
	listing := g.Run(listObjects).Stdout
	tr.Input("\n")
	r, _ := tr.Finish()
	checkHeld(g, r, said, listing)
}

func attachToRandomCalls(g *harness.Guest, seed, steps int) {
	g.T.Helper()
	w := g.Start(fmt.Sprint("controls ", seed, " ", steps, " attach"))
	before := len(controlSteps(w.Await("ready").Stdout))
	tr := g.Attach("", w.PID())
	w.Input("\n")
	said := controlSteps(w.Await("holding").Stdout)[before:]
	listing := g.Run(listObjects).Stdout
	w.Input("\n")
	r, _ := tr.Finish()
	checkHeld(g, r, said, listing)
}

func TestHeldBytesEqualVmPin(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("controls")
	traceRandomCalls(g, "", 1, 120)
	attachToRandomCalls(g, 2, 120)
}

func TestWideHeldBytesEqualVmPin(t *testing.T) {
	harness.OnEveryKernel(t, func(_ *testing.T, g *harness.Guest) {
		g.Workloads("controls")
		traceRandomCalls(g, "--hooks auto", 3, 600)
		traceRandomCalls(g, "--hooks kprobe", 4, 600)
		attachToRandomCalls(g, 5, 600)
	})
}
