package analysis

import (
	"time"

	"qtrace/report"
	"qtrace/trace"
)

// Options narrow a report and its gates. The zero value narrows nothing.
type Options struct {
	// Kinds keeps only these buffers, and the findings on them or on no buffer
	// at all. Faults on other memory count as other faults.
	Kinds []trace.Kind
	// Devices does the same for the buffers of these RDMA devices.
	Devices []string
	// Verbs keeps only the CPU faults inside these verbs. The rest count as
	// other faults.
	Verbs []trace.Verb
	// PIDs keeps only these processes.
	PIDs []int
	// Pods and Jobs keep only the processes in these, which are written as in a [Scope].
	Pods, Jobs []string
	// From and To keep only what happened between these times after the start,
	// and the buffers that lived then. A To of 0 is the end.
	From, To time.Duration

	// ForgetEnded drops each process from the report when it exits, with its
	// buffers, findings and crashes, for a tracer that runs without end. The
	// report's samples then have no stacks, and it lists fewer ended buffers.
	ForgetEnded bool
	// OnFinding, if not nil, is called each time that a rule fires, with the
	// amount by which the finding's count grows. Only [Analyzer.Add] calls it.
	// Some rules judge a state and not an event: dontfork-leak fires when a
	// process ends and before that shows only in a report, and cold-buffer shows
	// only in a report.
	OnFinding func(rule string, severity Severity, count uint64)
	// Observer, if not nil, is called for every event once it has been taken in.
	// It must not keep a [*trace.Fault], nor call the Analyzer.
	Observer func(trace.Event, Attribution)
}

// Attribution is what was known of an event when it came. A fault on memory
// that gets its name later has no buffer here, but has one in the report.
type Attribution struct {
	// Buffer is set for a Fault on a buffer, for Buffer, Release and Residency,
	// and for Advise, Populate and Pin on a buffer. It may be kept, and never changes.
	Buffer *Identity
	Phase  Phase  // of a Fault, Populate or Pin
	Comm   string // of the event's process
	// Omitted says that the Options leave the event out.
	Omitted bool
}

// IsDatapathFault reports whether the rule datapath-fault counts f, the event
// that came with this Attribution. See [report.IsDatapathFault].
func (a Attribution) IsDatapathFault(f *trace.Fault) bool {
	kind := trace.KindNone
	if a.Buffer != nil {
		kind = a.Buffer.Kind
	}
	return !a.Omitted && report.IsDatapathFault(a.Phase, kind, f.Verb, f.Code)
}
