package onhost

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"qtrace/test/harness"
)

type stallsOf struct {
	Worst   time.Duration `json:"worst_stall_ns"`
	Buffers []struct {
		Stall time.Duration `json:"stall_ns"`
	}
}

func stuckSites(r *harness.Report) (sites []string) {
	for _, f := range r.OfRule("stuck-fault") {
		sites = append(sites, f.Buffer+" from "+f.CallSite)
	}
	return sites
}

var stuckInPost = []string{`qp 17 sq "tx" from post_entry`}

func TestStuckFaults(t *testing.T) {
	const many = -1
	for _, c := range []struct {
		variant        string
		status, faults int
		long           bool
		want           []string
	}{
		{"exit", 0, 1, true, stuckInPost},
		{"killed", 128 + 9, 1, true, stuckInPost},
		{"watchdog", 0, 1, true, stuckInPost},
		{"ticking", 0, many, true, stuckInPost},
		{"syscall", 0, 1, true, []string{`qp 17 sq "tx" from receive_entry`}},
		{"late", 0, 1, true, nil},
		{"late-tick", 0, many, true, nil},
		{"rescued", 0, 1, true, nil},
		{"elsewhere", 0, 0, true, nil},
		{"jumped", 0, 1, false, nil},
		{"efault", 0, 1, false, nil},
	} {
		t.Run(c.variant, func(t *testing.T) {
			t.Parallel()
			began := time.Now()
			r, stdout := runVariant(t, c.status, "stuck", c.variant)
			harness.Equal(t, "stuck faults", c.want, stuckSites(r))
			if c.faults != many {
				harness.Equal(t, "faults on the ring", c.faults, r.Datapath("sq"))
			}
			var got stallsOf
			r.Decode(&got)
			least, most := time.Duration(0), time.Second
			if c.long {
				// Time in a handler is not in the fault, and a fault of the kernel's is timed by looking.
				least, most = time.Second, time.Since(began)
				if c.faults != many && c.variant != "syscall" {
					least = time.Duration(printedAfter(t, stdout, "waited_ns"))
				}
			}
			if got.Worst < least || got.Worst > most {
				t.Errorf("the worst stall is %v, want %v to %v", got.Worst, least, most)
			}
			if c.long && c.faults != 0 {
				harness.Equal(t, "all the stalls on the ring", got.Worst, got.Buffers[0].Stall)
			}
		})
	}
}

func TestAFaultThatEndsInASignalKeepsItsCallSite(t *testing.T) {
	r, _ := runVariant(t, 128+11, "stuck", "segv")
	harness.Equal(t, "stuck faults", nil, stuckSites(r))
	r.RequireExact(1, "sq")
	r.RequireCallSite("post_entry")
}

func TestAThreadThatIsStuckAlreadyIsFound(t *testing.T) {
	m := harness.Host(t)
	w := harness.Start(t, harness.Workload(t, "stuck"), "hang")
	w.Await("waiting")
	pid, _ := strconv.Atoi(w.ID())

	m.Run("qtrace ls --format json -o ls.json -p " + w.ID())
	harness.Equal(t, "by ls", stuckInPost, stuckSites(m.Report("ls.json")))

	r := m.Attach("", "", pid).Stop(0)
	harness.Equal(t, "by a short attach", stuckInPost, stuckSites(r))
	r.RequireExact(1, "sq")

	tracer := m.Attach("", "--record late.qt", pid)
	harness.AwaitRecorded(t, m.Dir+"/late.qt", `"wait"`)
	_, err := fmt.Fprintln(w.Input)
	harness.Must(t, err)
	r = tracer.Ended(0)
	harness.Equal(t, "once it has been answered", nil, stuckSites(r))
	r.RequireExact(1, "sq")
}
