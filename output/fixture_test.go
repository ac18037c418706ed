package output

import (
	"bytes"
	"fmt"
	"reflect"
	"testing"
	"time"

	"qtrace/analysis"
	"qtrace/internal/tracetest"
	"qtrace/trace"
)

// The reports here are written out by hand, so that the layout's tests do not
// move when a rule's wording does.

func queue(kind trace.Kind, number uint32, datapath uint64) analysis.Buffer {
	b := analysis.Buffer{
		Identity: analysis.Identity{
			PID: 812, Kind: kind, Object: trace.ObjectQP, Number: number, Device: "hns_0",
			Address: analysis.Address(0x7f31c2a00000 + uint64(number)<<24 + uint64(kind)<<20), Bytes: 512 << 10,
		},
		Live: true, Pinned: true, Rank: -1, Backing: trace.BackingPinned,
		Faults:    analysis.PhaseCounts{Populate: 128 - min(128, datapath), Pin: datapath, Datapath: datapath},
		Stall:     time.Duration(datapath) * 2100,
		Residency: &analysis.Residency{Pages: 128, Resident: 128, ResidentBytes: 512 << 10, Node: 0, DeviceNode: 0},
	}
	if datapath > 0 {
		b.Verbs = map[trace.Verb]uint64{trace.VerbPostSend: datapath}
		b.Causes = map[trace.Cause]uint64{trace.CauseWriteProtect: datapath}
		b.WorstStall = 9 * time.Microsecond
		b.PageMap = &analysis.PageMap{CellBytes: 4096, Cells: "dds."}
	}
	return b
}

func healthyReport() *analysis.Report {
	return &analysis.Report{
		Schema: 1, Complete: true, Mode: trace.ModeRun, Hooks: trace.MechanismFentry, Latency: true, Rank: -1,
		Start: tracetest.Epoch, Duration: time.Minute, WorstStall: 14 * time.Microsecond, OtherFaults: 1887,
		Host:      analysis.Host{Name: "host", Kernel: "6.12.0", Arch: "amd64", PageSize: 4096, THP: "never"},
		Libraries: []analysis.Library{{Path: "/usr/lib/libhns.so.1", BuildID: "0123456789abcdef", Provider: true}},
		Processes: []analysis.Process{{PID: 812, Comm: "lap", Faults: 1887, Rank: -1, Live: true, MapCount: 61, PinnedBytes: 1 << 20, MemlockLimit: 64 << 20}},
		Buffers:   []analysis.Buffer{queue(trace.KindSQ, 17, 0), queue(trace.KindRQ, 17, 0)},
		Stalls: []analysis.Stall{{
			Time: tracetest.Epoch, Duration: 14 * time.Microsecond, PID: 812, TID: 813, Thread: "worker",
			Mapping: "/usr/lib/libc.so.6", Cause: trace.CauseFile, CallSite: "main",
		}},
		ForkProtection: analysis.ForkProtection{Needed: trace.No},
	}
}

// troubledReport has something in every section.
func troubledReport() *analysis.Report {
	r := healthyReport()
	advice := analysis.Madvise{Advice: trace.AdviceDontFork, Calls: 1, Bytes: 512 << 10, Time: 4 * time.Microsecond}
	r.Buffers = []analysis.Buffer{queue(trace.KindRQ, 17, 0), queue(trace.KindSQ, 17, 64), queue(trace.KindSQ, 18, 128)}
	r.Buffers[1].Madvise, r.Buffers[2].Madvise = []analysis.Madvise{advice}, []analysis.Madvise{advice}
	r.Buffers[1].DontFork = true
	r.Buffers[0].Residency = &analysis.Residency{Pages: 128, Resident: 96, Cold: 32, Huge: 64, Node: 1, Note: "on node 1, and its device on node 0"}
	r.Processes[0].Faults += 192
	r.Verbs = map[trace.Verb]uint64{trace.VerbPostSend: 192}
	r.Madvise = []analysis.Madvise{
		{Advice: trace.AdviceDontFork, Calls: 3, Failed: 1, Bytes: 1 << 20, Time: 9 * time.Microsecond},
		{Advice: 21, Calls: 2, Remote: 2, Bytes: 8192, Time: time.Microsecond},
	}
	r.ForkProtection = analysis.ForkProtection{InForce: true, Needed: trace.No, Forks: 1}
	r.Crashes = []analysis.Crash{{
		Time: tracetest.Epoch, PID: 820, Comm: "lap", Parent: 812, Signal: "SIGSEGV", Address: 0x7f31c2a00010, CallSite: "child", RDMA: true, Range: "hns_0 qp 17 sq",
	}}
	r.Findings = []analysis.Finding{
		{Rule: analysis.RuleChildCrash, Severity: analysis.SeverityError, Count: 1, Message: "child 820 touched hns_0 qp 17 sq", Fix: "Exec before touching it."},
		{Rule: analysis.RuleDatapathFault, Severity: analysis.SeverityWarning, Count: 128, Message: "hns_0 qp 18 sq: 128 faults", Fix: "Populate the ring."},
		{Rule: analysis.RuleDatapathFault, Severity: analysis.SeverityWarning, Count: 64, Message: "hns_0 qp 17 sq: 64 faults", Fix: "Populate the ring."},
	}
	r.Timeline = analysis.Timeline{Step: 30 * time.Second, Buckets: []analysis.Bucket{{Other: 1887}, {Datapath: 192}}}
	r.Samples = []analysis.Sample{
		{Faults: 1887, Stall: time.Millisecond},
		{
			Stack: &trace.Stack{Frames: []trace.Frame{{File: "/usr/lib/libhns.so.1", Offset: 0x51f0}, {Function: "post"}, {Function: "main"}}},
			Kind:  trace.KindSQ, Verb: trace.VerbPostSend, Cause: trace.CauseWriteProtect, Phase: analysis.PhaseDatapath, Faults: 192, Stall: 403200,
		},
	}
	return r
}

func listReport() *analysis.Report {
	r := troubledReport()
	r.Mode, r.Findings, r.Crashes = trace.ModeList, nil, nil
	return r
}

func jobReport() *analysis.Report {
	r := healthyReport()
	r.Complete, r.Incomplete = false, []string{"rank 3: the recording is cut short"}
	r.Buffers = nil
	for rank := range 4 {
		b := queue(trace.KindSQ, 17, map[int]uint64{2: 128}[rank])
		b.Rank, b.Host = rank, fmt.Sprint("node", rank/2)
		r.Buffers = append(r.Buffers, b)
		r.Ranks = append(r.Ranks, analysis.Rank{Host: b.Host, Rank: rank, Complete: rank != 3, Faults: 1887, Datapath: b.Faults.Datapath, Stall: b.Stall})
	}
	r.Ranks[2].StandsOut = "128 data-path faults, and the others have none"
	return r
}

func fixComparison() *analysis.Comparison {
	before := analysis.Totals{Buffers: 2, Bytes: 1 << 20, Faults: analysis.PhaseCounts{Pin: 192, Datapath: 192}, Stall: 403200, SetupTime: 90000, ResidentBytes: 768 << 10}
	after := analysis.Totals{Buffers: 2, Bytes: 1 << 20, Faults: analysis.PhaseCounts{Populate: 256}, SetupTime: 210000, ResidentBytes: 1 << 20}
	sq := analysis.KindChange{Kind: trace.KindSQ, Before: before, After: after, Moved: 192}
	return &analysis.Comparison{
		Schema: 1, Complete: true, Warnings: []string{"both runs used the same provider build"},
		Datapath: analysis.Change{Before: 192, After: 2}, Total: sq, Kinds: []analysis.KindChange{sq},
		Verbs:     []analysis.VerbChange{{Verb: trace.VerbPostSend, Change: analysis.Change{Before: 192, After: 2}}},
		Remaining: []analysis.Finding{{Rule: analysis.RuleDatapathFault, Severity: analysis.SeverityWarning, Count: 2, Message: "2 faults on the heap", Fix: "Touch it first."}},
		Before:    troubledReport(), After: healthyReport(),
	}
}

// appendToStrings adds text to every string that value reaches, but for the
// names of rules, which steer the layout.
func appendToStrings(value reflect.Value, text string) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(value.String() + text)
	case reflect.Pointer:
		if !value.IsNil() {
			appendToStrings(value.Elem(), text)
		}
	case reflect.Slice:
		for i := range value.Len() {
			appendToStrings(value.Index(i), text)
		}
	case reflect.Struct:
		for field, v := range value.Fields() {
			if field.IsExported() && field.Name != "Rule" {
				appendToStrings(v, text)
			}
		}
	default:
	}
}

func written(tb testing.TB, format Format, report *analysis.Report) string {
	tb.Helper()
	var out bytes.Buffer
	if err := WriteReport(&out, format, report, Options{}); err != nil {
		tb.Fatal(err)
	}
	return out.String()
}

func compared(tb testing.TB, format Format, comparison *analysis.Comparison) string {
	tb.Helper()
	var out bytes.Buffer
	if err := WriteComparison(&out, format, comparison, Options{}); err != nil {
		tb.Fatal(err)
	}
	return out.String()
}
