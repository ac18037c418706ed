package inguest

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// controlCalls returns the control events of the process with a name.
func controlCalls(r *harness.Report, events []objectEvent, comm string) []objectEvent {
	return slices.DeleteFunc(slices.Clone(events), func(e objectEvent) bool { return e.Type != "control" || r.Process(e.PID).Comm != comm })
}

// TestControlCalls needs 6.12, on which a pin waits for a userfaultfd monitor.
func TestControlCalls(t *testing.T) {
	g := harness.NewGuest(t, guest.Config{})
	g.Workloads("memlock", "unfinished", "devx", "ucxcache")
	r, result := g.Trace("", harness.Sequence(
		"memlock leak", "memlock adapters", "memlock namespace", "unfinished killed || true", "devx", "ucxcache cached"))
	r.RequireComplete(t)
	events := recordedEvents(g)

	t.Run("pin-failed", func(t *testing.T) {
		for variant, patterns := range map[string][]string{
			"leak":      {`for a QP on hns_0 in innocent_queue .* held: 3.8 MiB by 15 registrations from leaky_connect; fix: .*grant CAP_IPC_LOCK$`},
			"adapters":  {`for a registration on rxe0 in register_pool .* once for each adapter \(hns_0, mlx5_0, rxe0\), which adds 3 MiB; fix: .*each adapter`},
			"namespace": {`pin 8 MiB .*; fix: .*user namespace, in which no capability lifts it; or pin less$`},
		} {
			var pid int
			_, said, _ := strings.Cut(result.Stdout, "memlock "+variant)
			_, err := fmt.Sscan(said, &pid)
			harness.Must(t, err)
			found := slices.DeleteFunc(slices.Clone(r.Findings), func(f harness.Finding) bool { return f.PID != pid })
			if len(found) != 1 || found[0].Rule != "pin-failed" {
				t.Fatalf("%s has the findings %+v", variant, found)
			}
			t.Log(found[0].Message, "\n", found[0].Fix)
			harness.Must(t, harness.Match(found[0].Message+"; fix: "+found[0].Fix, patterns...))
		}
	})

	t.Run("killed", func(t *testing.T) {
		calls := controlCalls(r, events, "unfinished")
		if len(calls) != 2 || calls[0].Unfinished || !calls[1].Unfinished || !calls[1].Killed || calls[1].Bytes != 4096 || calls[1].CallSite != "main" {
			t.Errorf("want one registration that ends, and one that is killed: %+v", calls)
		}
	})

	t.Run("DEVX", func(t *testing.T) {
		counts, held := map[string]int{}, heldObjects{}
		for _, c := range controlCalls(r, events, "devx") {
			counts[strings.TrimSpace(c.Action+" "+c.Object+" "+c.Error)]++
			if held.add(c); held.bytes() != c.PinnedBytes || c.ID == 0 {
				t.Errorf("objects hold %d bytes after %+v", held.bytes(), c)
			}
		}
		// Its ALLOC_PD makes no queue.
		harness.Equal(t, "calls", map[string]int{
			"register devx": 9, "deregister devx": 9, "create cq": 2, "destroy cq": 2, "create srq": 2, "destroy srq": 2,
			"create wq": 2, "destroy wq": 2, "create qp": 4, "modify qp": 12, "destroy qp": 4,
		}, counts)
	})

	t.Run("through UCX", func(t *testing.T) {
		var sites []string
		for _, c := range controlCalls(r, events, "ucxcache") {
			if c.Action == "register" && c.Bytes == 256<<10 {
				sites = append(sites, c.CallSite+" through "+c.Via)
			}
		}
		harness.Equal(t, "call sites", []string{"main through UCX"}, slices.Compact(sites))
	})

	g.Sub("the trace ends first", func(t *testing.T, g *harness.Guest) {
		w := g.Start("unfinished waits")
		w.Await("ready")
		tr := g.Attach("", w.PID())
		w.Input("\n")
		w.Await("waiting")
		tr.Signal(syscall.SIGINT)
		r, _ := tr.Finish()
		calls := controlCalls(r, recordedEvents(g), "unfinished")
		if len(calls) != 1 || !calls[0].Unfinished || calls[0].Killed || calls[0].Duration <= 0 || calls[0].CallSite != "main" {
			t.Errorf("want one registration that has not returned: %+v", calls)
		}
	})
}
