package inguest

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

const (
	hugePagesFile = "/proc/sys/vm/nr_hugepages"
	mapCountFile  = "/proc/sys/vm/max_map_count"
)

// TestAllocOnHugePages runs alloc's own tests where huge pages can be reserved.
func TestAllocOnHugePages(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux612, func(t *testing.T, g *harness.Guest) {
		g.Install(harness.GoTests(t, "qtrace/alloc"))
		g.Set(mapCountFile, "5530") // the same test meets the usual limit on the host
		g.Set(hugePagesFile, "32")
		const names = "TestRandomCallsAgreeWithSmaps|TestAllocTypeVariables|TestBadInput|TestMapCountLimit|Example_huge"
		harness.RequirePassed(t, g.Run("CI=1 alloc.test -huge -seeds 2 -test.v -test.run "+guest.Quote(names)).Stdout, names)
	})
}

// allocAnswer is what allocverbs prints.
type allocAnswer struct {
	Buffers []struct {
		Name           string
		Address, Bytes uint64
	}
	PostFaults   int
	ForkUnneeded bool
}

// traceAllocVerbs checks that each buffer that alloc gave to libibverbs is in
// the report once, with both the program's name and the kernel's device.
func traceAllocVerbs(g *harness.Guest, prefix, mode, device string) (allocAnswer, map[string]harness.Buffer) {
	g.T.Helper()
	report, result := g.Trace("", prefix+"allocverbs "+mode+" "+device)
	var answer allocAnswer
	if err := json.Unmarshal([]byte(result.Stdout), &answer); err != nil || result.Status != 0 {
		g.T.Fatalf("allocverbs: %v, %s", err, result)
	}
	report.RequireComplete(g.T)
	byName := map[string]harness.Buffer{}
	for _, b := range report.Buffers {
		if _, twice := byName[b.Name]; twice && b.Name != "" {
			g.T.Errorf("%q is reported twice", b.Name)
		}
		byName[b.Name] = b
	}
	for _, given := range answer.Buffers {
		if b := byName[given.Name]; given.Name != "own doorbell" && // only its page has a name
			(b.Start() != given.Address || b.Device != device || !b.Pinned || b.Live) {
			g.T.Errorf("%+v is reported as %+v", given, b)
		}
	}
	if all := report.OfKind("mr", "srq"); slices.ContainsFunc(all, func(b harness.Buffer) bool { return b.Name == "" }) {
		g.T.Errorf("a buffer is reported beside its announcement: %+v", all)
	}
	if faults := report.Verbs["post_srq_recv"]; faults != answer.PostFaults {
		g.T.Errorf("%d faults in post_srq_recv, but getrusage counted %d", faults, answer.PostFaults)
	}
	return answer, byName
}

func TestAllocWithLibibverbs(t *testing.T) {
	harness.OnOneKernel(t, guest.Linux61, func(_ *testing.T, g *harness.Guest) {
		g.Workloads("allocverbs")
		g.Sub("traffic on rxe0", func(t *testing.T, g *harness.Guest) {
			g.Set(hugePagesFile, "4")
			answer, buffers := traceAllocVerbs(g, "", "traffic", "rxe0")
			if len(answer.Buffers) != 10 {
				t.Errorf("got %+v, want two buffers of each of five allocators", answer.Buffers)
			}
			for name, want := range map[string]bool{"lazy send": false, "heap send": true, "if-needed send": !answer.ForkUnneeded} {
				if buffers[name].Dontfork != want {
					t.Errorf("%s: dontfork is not %t", name, want)
				}
			}
			// 64 KiB and a byte, which the program leaves to the pin.
			if lazy, populated := buffers["lazy receive"].Faults, buffers["populated receive"].Faults; lazy.Pin != 17 || populated.Populate != 17 || populated.Pin != 0 {
				t.Errorf("17 pages took the faults %+v when lazy and %+v when populated", lazy, populated)
			}
		})
		version := "44"
		if strings.HasPrefix(g.Kernel.Release, string(guest.Linux612)) {
			version = "64.0"
		}
		g.Sub("parent domain of mlx5 "+version, func(t *testing.T, g *harness.Guest) {
			_, buffers := traceAllocVerbs(g, harness.RDMACore(t, version), "srq", "mlx5_0")
			// 4,095 requests and their wait queue take 8,192 slots of 32 bytes.
			if srq := buffers["own srq"]; srq.Kind != "srq" || srq.Faults.Populate != 64 || srq.Faults.Datapath != 0 {
				t.Errorf("got %+v, want an SRQ of 64 populated pages that never faults", srq)
			}
		})
	})
}
