package output

import (
	"bytes"
	"fmt"
	"reflect"
	"testing"
	"time"

	"qtrace/internal/tracetest"
	"qtrace/report"
	"qtrace/trace"
)

// The reports here are written out by hand, so that the layout's tests do not
// move when a rule's wording does.

func queue(kind trace.Kind, number uint32, datapath uint64) report.Buffer {
	b := report.Buffer{
		Identity: report.Identity{
			PID: 812, Kind: kind, Object: trace.ObjectQP, Number: number, Device: "hns_0",
			Address: report.Address(0x7f31c2a00000 + uint64(number)<<24 + uint64(kind)<<20), Bytes: 512 << 10,
		},
		Live: true, Pinned: true, Rank: -1, Backing: trace.BackingPinned,
		Faults:    report.PhaseCounts{Populate: 128 - min(128, datapath), Pin: datapath, Datapath: datapath},
		Stall:     time.Duration(datapath) * 2100,
		Residency: &report.Residency{Pages: 128, Resident: 128, ResidentBytes: 512 << 10, Node: 0, DeviceNode: 0},
	}
	if datapath > 0 {
		b.Verbs = map[trace.Verb]uint64{trace.VerbPostSend: datapath}
		b.Causes = map[trace.Cause]uint64{trace.CauseWriteProtect: datapath}
		b.WorstStall = 9 * time.Microsecond
		b.PageMap = &report.PageMap{CellBytes: 4096, Cells: "dds."}
	}
	return b
}

func healthyReport() *report.Report {
	return &report.Report{
		Schema: 1, Complete: true, Mode: trace.ModeRun, Hooks: trace.MechanismFentry, Latency: true, Rank: -1,
		Start: tracetest.Epoch, Duration: time.Minute, WorstStall: 14 * time.Microsecond, OtherFaults: 1887,
		Host:      report.Host{Name: "host", Kernel: "6.12.0", Arch: "amd64", PageSize: 4096, THP: "never"},
		Libraries: []report.Library{{Path: "/usr/lib/libhns.so.1", BuildID: "0123456789abcdef", Provider: true}},
		Processes: []report.Process{{PID: 812, Comm: "lap", Faults: 1887, Rank: -1, Live: true, MapCount: 61, PinnedBytes: 1 << 20, MemlockLimit: 64 << 20}},
		Buffers:   []report.Buffer{queue(trace.KindSQ, 17, 0), queue(trace.KindRQ, 17, 0)},
		Stalls: []report.Stall{{
			Time: tracetest.Epoch, Duration: 14 * time.Microsecond, PID: 812, TID: 813, Thread: "worker",
			Mapping: "/usr/lib/libc.so.6", Cause: trace.CauseFile, CallSite: "main",
		}},
		ForkProtection: report.ForkProtection{Needed: trace.No},
	}
}

// troubledReport has something in every section.
func troubledReport() *report.Report {
	r := healthyReport()
	advice := report.Madvise{Advice: trace.AdviceDontFork, Calls: 1, Bytes: 512 << 10, Time: 4 * time.Microsecond}
	r.Buffers = []report.Buffer{queue(trace.KindRQ, 17, 0), queue(trace.KindSQ, 17, 64), queue(trace.KindSQ, 18, 128)}
	r.Buffers[1].Madvise, r.Buffers[2].Madvise = []report.Madvise{advice}, []report.Madvise{advice}
	r.Buffers[1].DontFork = true
	r.Buffers[0].Residency = &report.Residency{Pages: 128, Resident: 96, Cold: 32, Huge: 64, Node: 1, Note: "on node 1, and its device on node 0"}
	r.Processes[0].Faults += 192
	r.Verbs = map[trace.Verb]uint64{trace.VerbPostSend: 192}
	r.Madvise = []report.Madvise{
		{Advice: trace.AdviceDontFork, Calls: 3, Failed: 1, Bytes: 1 << 20, Time: 9 * time.Microsecond},
		{Advice: 21, Calls: 2, Remote: 2, Bytes: 8192, Time: time.Microsecond},
	}
	r.ForkProtection = report.ForkProtection{InForce: true, Needed: trace.No, Forks: 1}
	r.Crashes = []report.Crash{{
		Time: tracetest.Epoch, PID: 820, Comm: "lap", Parent: 812, Signal: "SIGSEGV", Address: 0x7f31c2a00010, CallSite: "child", RDMA: true, Range: "hns_0 qp 17 sq",
	}}
	r.Findings = []report.Finding{
		{Rule: report.RuleChildCrash, Severity: report.SeverityError, Count: 1, Message: "child 820 touched hns_0 qp 17 sq", Fix: "Exec before touching it."},
		{Rule: report.RuleDatapathFault, Severity: report.SeverityWarning, Count: 128, Message: "hns_0 qp 18 sq: 128 faults", Fix: "Populate the ring."},
		{Rule: report.RuleDatapathFault, Severity: report.SeverityWarning, Count: 64, Message: "hns_0 qp 17 sq: 64 faults", Fix: "Populate the ring."},
	}
	withOwners(r)
	r.Time = troubledTime()
	r.Timeline = report.Timeline{Step: 30 * time.Second, Buckets: []report.Bucket{{Other: 1887}, {Datapath: 192}}}
	r.Samples = []report.Sample{
		{Faults: 1887, Stall: time.Millisecond},
		{
			Stack: &trace.Stack{Frames: []trace.Frame{{File: "/usr/lib/libhns.so.1", Offset: 0x51f0}, {Function: "post"}, {Function: "main"}}},
			Kind:  trace.KindSQ, Verb: trace.VerbPostSend, Cause: trace.CauseWriteProtect, Phase: report.PhaseDatapath, Faults: 192, Stall: 403200,
		},
	}
	return r
}

func listReport() *report.Report {
	r := troubledReport()
	r.Mode, r.Findings, r.Crashes = trace.ModeList, nil, nil
	return r
}

func jobReport() *report.Report {
	r := healthyReport()
	r.Complete, r.Incomplete = false, []string{"rank 3: the recording is cut short"}
	r.Buffers = nil
	for rank := range 4 {
		b := queue(trace.KindSQ, 17, map[int]uint64{2: 128}[rank])
		b.Rank, b.Host = rank, fmt.Sprint("node", rank/2)
		r.Buffers = append(r.Buffers, b)
		r.Ranks = append(r.Ranks, report.Rank{Host: b.Host, Rank: rank, Complete: rank != 3, Faults: 1887, Datapath: b.Faults.Datapath, Stall: b.Stall})
	}
	r.Ranks[2].StandsOut = "128 data-path faults, and the others have none"
	return r
}

func fixComparison() *report.Comparison {
	before := report.Totals{Buffers: 2, Bytes: 1 << 20, Faults: report.PhaseCounts{Pin: 192, Datapath: 192}, Stall: 403200, SetupTime: 90000, ResidentBytes: 768 << 10}
	after := report.Totals{Buffers: 2, Bytes: 1 << 20, Faults: report.PhaseCounts{Populate: 256}, SetupTime: 210000, ResidentBytes: 1 << 20}
	sq := report.KindChange{Kind: trace.KindSQ, Before: before, After: after, Moved: 192}
	return &report.Comparison{
		Schema: 1, Complete: true, Warnings: []string{"both runs used the same provider build"},
		Datapath: report.Change{Before: 192, After: 2}, Total: sq, Kinds: []report.KindChange{sq},
		Verbs:     []report.VerbChange{{Verb: trace.VerbPostSend, Change: report.Change{Before: 192, After: 2}}},
		Remaining: []report.Finding{{Rule: report.RuleDatapathFault, Severity: report.SeverityWarning, Count: 2, Message: "2 faults on the heap", Fix: "Touch it first."}},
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

func written(tb testing.TB, format Format, result *report.Report) string {
	tb.Helper()
	var out bytes.Buffer
	if err := WriteReport(&out, format, result, Options{}); err != nil {
		tb.Fatal(err)
	}
	return out.String()
}

func compared(tb testing.TB, format Format, comparison *report.Comparison) string {
	tb.Helper()
	var out bytes.Buffer
	if err := WriteComparison(&out, format, comparison, Options{}); err != nil {
		tb.Fatal(err)
	}
	return out.String()
}
