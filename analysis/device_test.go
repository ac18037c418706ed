package analysis

import (
	"strings"
	"testing"

	"qtrace/trace"
)

// twoDevices posts from one call site to a send queue on each of hns_0 and hns_1, and once on unnamed memory.
func twoDevices(faults ...uint64) *stream {
	s := newStream()
	for i, device := range []string{"hns_0", "hns_1"} {
		start := ring + uint64(i)*64*page
		s.name(trace.KindSQ, at(start, 32*page)).Device = device
		for n := range faults[i] {
			s.post(start + n*page)
		}
	}
	s.post(heap)
	s.exit(0)
	return s
}

func TestDeviceNarrowsEventsAndSavedReportsAlike(t *testing.T) {
	for _, c := range []struct {
		onFirst, onSecond uint64
		devices           string
		faults            uint64
		gate              string
		verdict           Verdict
	}{
		{5, 3, "hns_0", 5, "datapath-fault", Failed},
		{5, 3, "HNS_1", 3, "datapath-fault", Failed},
		{5, 3, "hns_0 hns_1", 8, "datapath-fault", Failed},
		{5, 0, "hns_1", 0, "datapath-fault", Passed},
		{5, 0, "hns_1", 0, "fork-stall", Inconclusive},
		{5, 0, "hns_1 hns_2", 0, "datapath-fault", Inconclusive},
	} {
		gate, err := ParseGate(c.gate)
		if err != nil {
			t.Fatal(err)
		}
		s, devices := twoDevices(c.onFirst, c.onSecond), strings.Fields(c.devices)
		whole := s.report(t, Options{})
		for _, r := range []*Report{s.report(t, Options{Devices: devices}), whole.NarrowDevices(devices)} {
			equal(t, c.devices, []uint64{r.DatapathFaults(), r.Verbs[trace.VerbPostSend], r.OtherFaults},
				[]uint64{c.faults, c.faults, c.onFirst + c.onSecond + 1 - c.faults})
			equal(t, c.devices+" under "+c.gate, gate.Check(r).Verdict, c.verdict)
		}
	}
}

func TestAFindingOfSeveralDevicesIsNotDroppedUnseen(t *testing.T) {
	whole := twoDevices(0, 0).report(t, Options{})
	whole.Findings = []Finding{{Rule: RuleStalePin, Severity: SeverityWarning, Count: 2, Kind: trace.KindSQ, Buffer: whole.Buffers[0].String()}}
	other := whole.NarrowDevices([]string{"hns_1"})
	equal(t, "complete", other.Complete, false)
	contains(t, strings.Join(other.Incomplete, "\n"), "stale-pin may sum up buffers on several devices")
	equal(t, "findings on its own device", len(whole.NarrowDevices([]string{"hns_0"}).Findings), 1)
	equal(t, "a report that was saved without it", whole.NarrowDevices([]string{"hns_0"}).NarrowDevices([]string{"hns_1"}).Complete, false)
}
