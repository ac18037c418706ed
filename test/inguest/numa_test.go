package inguest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

var twoNodes = guest.Config{TwoNodes: true, MemoryMiB: 2048}

func TestWideTwoNodes(t *testing.T) {
	g := harness.NewGuest(t, twoNodes)
	g.Workloads("nodes", "lap")
	checkTwoNodes(g)
}

func TestWideARM64WithNodesFarApart(t *testing.T) {
	config := twoNodes
	config.Arch = guest.ARM64Page16K
	g := harness.NewBareGuest(t, config)
	harness.Must(t, g.AddFarMemory(t.Context()))
	dir := t.TempDir()
	harness.Run(t, 0, "env", "CGO_ENABLED=0", "GOARCH=arm64", "go", "build", "-o", dir, "qtrace/cmd/qtrace")
	g.Install(filepath.Join(dir, "qtrace"))
	for _, name := range []string{"nodes", "lap"} {
		program, err := guest.BuildARM64Workload(name, dir)
		harness.Must(t, err)
		g.Install(program)
	}
	checkTwoNodes(g)
}

// ringFaults reads the output of nodes.
func ringFaults(t *testing.T, output string) map[string]int {
	t.Helper()
	faults := map[string]int{}
	for line := range strings.Lines(output) {
		if name, count, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			faults[name] = int(harness.ParseNumber(t, count))
		}
	}
	return faults
}

// Only a scan leads to a hinting fault, so one must come before the first.
func checkScans(t *testing.T, g *harness.Guest) {
	events := harness.TimedEvents(t, g.Dir+"/"+harness.RecordingFile)
	fault := slices.IndexFunc(events, func(e harness.TimedEvent) bool { return e.Cause == "numa" })
	scan := slices.IndexFunc(events, func(e harness.TimedEvent) bool { return e.What == "numa-scan" && e.Duration > 0 })
	if scan < 0 || scan > fault || events[scan].PID != events[fault].PID {
		t.Errorf("the first scan is event %d, and the first hinting fault %d", scan, fault)
	}
}

func checkTwoNodes(g *harness.Guest) {
	g.Sub("the cause numa", func(t *testing.T, g *harness.Guest) {
		g.Set("/sys/kernel/mm/transparent_hugepage/enabled", "madvise")
		g.Set("/proc/sys/kernel/numa_balancing", "1")
		r, result := g.Trace("", "nodes hints")
		r.RequireComplete(t)
		faults := ringFaults(t, result.Stdout)
		if len(r.Buffers) != 2 || faults["huge"] == 0 || faults["huge"] >= faults["small"] {
			t.Fatalf("want two rings, and few faults on the huge page; got %+v and %s", r.Buffers, result)
		}
		for _, b := range r.Buffers {
			harness.Equal(t, "causes on the ring "+b.Name, map[string]int{"numa": faults[b.Name]}, b.Causes)
		}
		checkScans(t, g)
		found := r.OfRule("datapath-fault")
		if len(found) == 0 || !strings.Contains(found[0].Fix, "numa_balancing") {
			t.Errorf("no finding blames NUMA balancing: %+v", r.Findings)
		}
	})

	g.Sub("residency", func(t *testing.T, g *harness.Guest) {
		g.Set("/proc/sys/kernel/numa_balancing", "0")
		g.Set("/sys/module/standin/parameters/node", "0")
		clean := g.Start("exec nodes clean")
		laps := []harness.GuestJob{g.Start("exec nodes on 0 lap -w -m -d 64"), g.Start("exec nodes on 1 lap -w -m -d 64")}
		for _, job := range append(laps, clean) {
			job.Await("ready")
		}
		// The tracer finds the direct map through its own page tables, which are then on both nodes.
		ls := fmt.Sprintf("nodes interleave qtrace ls -p %d -p %d -p %d", clean.PID(), laps[0].PID(), laps[1].PID())
		r := harness.ParseReport(t, []byte(g.Run(ls+" --format json").Stdout))
		harness.Must(t, harness.Match(g.Run(ls).Stdout, `on\s+node\s+1\s+and\s+hns_0\s+is\s+on\s+node\s+0`))
		for _, job := range append(laps, clean) {
			job.Input("\n")
		}

		var listed struct {
			Buffers []struct {
				PID       int
				Kind      string
				Residency struct {
					harness.Residency
					Note string
				}
			}
		}
		r.Decode(&listed)
		type placement struct {
			Node, Cold int
			Resident   bool
			Noted      bool
		}
		got := map[int]placement{}
		for _, b := range listed.Buffers {
			if pages := b.Residency; b.Kind == "sq" {
				got[b.PID] = placement{pages.Node, pages.Cold, pages.Resident > 0, pages.Note != ""}
			}
		}
		harness.Equal(t, "the send rings", map[int]placement{
			laps[0].PID(): {0, 0, true, false},
			laps[1].PID(): {1, 0, true, true},
			clean.PID():   {got[clean.PID()].Node, ringFaults(t, clean.Wait().Stdout)["clean"], true, false},
		}, got)
		for _, job := range laps {
			job.Wait()
		}
	})
}
