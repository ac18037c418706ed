package inguest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// onDemandPages is PAGES of workloads/ondemand.c.
const onDemandPages = 64

// onDemandCase is a run of workloads/ondemand.c, and its right result.
type onDemandCase struct {
	name string
	// laps is how many times the device faults on every page. On present of those, mincore sees no page appear.
	laps, present int
	prefetches    int
	invalidatedBy string
	remedies      []string
}

var (
	coldDevice     = onDemandCase{name: "cold", laps: 1, remedies: []string{"prefetch"}}
	dontNeedDevice = onDemandCase{name: "dontneed", laps: 2, invalidatedBy: "MADV_DONTNEED in trim_pool", remedies: []string{"prefetch", "prefetch-again"}}

	onDemandCases = []onDemandCase{
		coldDevice, dontNeedDevice,
		{name: "filled"},
		{name: "prefetch", prefetches: 1},
		{name: "async", prefetches: 2},
		{name: "unused", laps: 1, remedies: coldDevice.remedies},
		{name: "fork", laps: 2, present: 1, invalidatedBy: "fork in start_helper", remedies: []string{"dontfork-on-demand", "prefetch"}},
		{name: "munmap", laps: 2, invalidatedBy: "munmap in replace_pool", remedies: dontNeedDevice.remedies},
	}
	// Only a device that does its own work shows whether a fix helps.
	rxeOnDemandCases = []onDemandCase{
		{name: "warm", laps: 1, present: 1, remedies: coldDevice.remedies},
		{name: "prefetch-again", prefetches: 2, invalidatedBy: dontNeedDevice.invalidatedBy},
		{name: "dontfork", prefetches: 1},
	}
	implicitCase = onDemandCase{name: "implicit", laps: 2, invalidatedBy: dontNeedDevice.invalidatedBy, remedies: dontNeedDevice.remedies}
)

type onDemandBuffer struct {
	PID           int
	Backing       string
	DeviceFaults  int `json:"device_faults"`
	Invalidations int
	OnDemand      struct {
		Stall              time.Duration `json:"stall_ns"`
		Failed, Prefetches int
		InvalidatedBy      []struct {
			By       string
			CallSite string `json:"call_site"`
		} `json:"invalidated_by"`
	} `json:"on_demand"`
}

// onDemandOf returns a process's one on-demand registration, and the faults of its findings by remedy.
func onDemandOf(t *testing.T, r *harness.Report, pid int) (onDemandBuffer, map[string]int) {
	t.Helper()
	var got struct {
		Buffers  []onDemandBuffer
		Findings []struct {
			Rule, Remedy string
			PID, Count   int
		}
	}
	r.Decode(&got)
	buffers := slices.DeleteFunc(got.Buffers, func(b onDemandBuffer) bool { return b.PID != pid || b.Backing != "on-demand" })
	if len(buffers) != 1 {
		t.Fatalf("process %d has these on-demand buffers: %+v", pid, buffers)
	}
	remedies := map[string]int{}
	for _, f := range got.Findings {
		if f.Rule == "device-fault" && f.PID == pid {
			remedies[f.Remedy] += f.Count
		}
	}
	return buffers[0], remedies
}

func (c onDemandCase) check(t *testing.T, r *harness.Report, account string) {
	t.Helper()
	var pid, appeared int
	_, err := fmt.Sscanf(account, "ondemand "+c.name+" %d %d", &pid, &appeared)
	harness.Must(t, err)
	harness.Equal(t, c.name+": pages that appeared", (c.laps-c.present)*onDemandPages, appeared)

	b, remedies := onDemandOf(t, r, pid)
	harness.Equal(t, c.name+": device faults", appeared+c.present*onDemandPages, b.DeviceFaults)
	harness.Equal(t, c.name+": they took time", c.laps > 0, b.OnDemand.Stall > 0)
	harness.Equal(t, c.name+": prefetches", c.prefetches, b.OnDemand.Prefetches)
	var causes []string
	for _, cause := range b.OnDemand.InvalidatedBy {
		causes = append(causes, cause.By+" in "+cause.CallSite)
	}
	harness.Equal(t, c.name+": invalidated by", c.invalidatedBy, strings.Join(causes, ", "))
	harness.Equal(t, c.name+": invalidations", len(causes), b.Invalidations)
	want := map[string]int{}
	for _, remedy := range c.remedies {
		want[remedy] = onDemandPages
	}
	harness.Equal(t, c.name+": findings", want, remedies)
}

// keepPagesInPlace stops what would take pages from a device at a moment that no test chose.
func keepPagesInPlace(g *harness.Guest) { g.Set("/proc/sys/vm/compaction_proactiveness", "0") }

// onDemandRuns returns the runs that suit the guest, and the check of their report.
func onDemandRuns(g *harness.Guest, wide bool) (routes []staleRoute, check func(r *harness.Report, output string)) {
	g.Workloads("ondemand")
	keepPagesInPlace(g)
	var cases []onDemandCase
	add := func(device string, more ...onDemandCase) {
		for _, c := range more {
			if wide || slices.Contains([]string{"fork", "async", "prefetch-again", "implicit"}, c.name) {
				cases, routes = append(cases, c), append(routes, staleRoute{command: "ondemand " + device + " " + c.name})
			}
		}
	}
	if g.Kernel.Series == guest.LinuxNewest {
		add("rxe0", slices.Concat(onDemandCases, rxeOnDemandCases)...)
	} else {
		add("mlx5_0", onDemandCases...)
	}
	add("mlx5_0", implicitCase)
	return append(routes, staleRoute{command: "ondemand mlx5_0 refused"}), func(r *harness.Report, output string) {
		t, accounts := g.T, linesOf(output, "ondemand ")
		if len(accounts) != len(cases)+1 {
			t.Fatal(output)
		}
		for i, c := range cases {
			c.check(t, r, accounts[i])
		}
		var pid int
		_, err := fmt.Sscanf(accounts[len(cases)], "ondemand refused %d", &pid)
		harness.Must(t, err)
		b, remedies := onDemandOf(t, r, pid)
		harness.Equal(t, "refused faults", 1, b.OnDemand.Failed)
		harness.Equal(t, "their finding", map[string]int{"map-for-the-device": 1}, remedies)
	}
}

// The part of the implicit registration is there before the trace, and its pages are the device's.
func TestWideDeviceFaultsAfterALateAttach(t *testing.T) {
	harness.OnKernels(t, func(t *testing.T, g *harness.Guest) {
		g.Workloads("ondemand")
		keepPagesInPlace(g)
		job := g.Start(harness.RDMACore(t, "64.0") + "exec ondemand mlx5_0 late")
		job.Await("ready")
		tracer := g.Attach("", job.PID())
		job.CloseInput()
		account := linesOf(job.Wait().Stdout, "ondemand ")[0]
		r, _ := tracer.Finish()
		r.RequireComplete(t)
		onDemandCase{name: "late", laps: 1, invalidatedBy: dontNeedDevice.invalidatedBy, remedies: []string{"prefetch-again"}}.check(t, r, account)
	})
}
