package report

import (
	"fmt"
	"slices"
	"strings"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// HasDevice reports whether the scope keeps what belongs to this device. Names match in any letter case.
func (s Scope) HasDevice(name string) bool {
	return len(s.Devices) == 0 || slices.ContainsFunc(s.Devices, func(kept string) bool { return strings.EqualFold(kept, name) })
}

// NarrowsBuffers reports whether the scope leaves out buffers, by kind or by device.
func (s Scope) NarrowsBuffers() bool { return len(s.Kinds)+len(s.Devices) > 0 }

// narrowingFlag names a flag that made [Scope.NarrowsBuffers] true.
func (s Scope) narrowingFlag() string {
	if len(s.Kinds) == 0 {
		return "--device"
	}
	return "--kind"
}

func coversDevices(wide, narrow Scope) bool {
	return len(wide.Devices) == 0 || len(narrow.Devices) > 0 && !slices.ContainsFunc(narrow.Devices, func(name string) bool { return !wide.HasDevice(name) })
}

// UnseenDevices returns the devices in r's scope that the trace never met, as when a name is mistyped.
func (r *Report) UnseenDevices() []string {
	return slices.DeleteFunc(slices.Clone(r.Scope.Devices), func(name string) bool {
		return slices.ContainsFunc(r.Devices, func(d Device) bool { return strings.EqualFold(d.Name, name) }) ||
			r.hasBuffer(func(b *Buffer) bool { return strings.EqualFold(b.Device, name) })
	})
}

// NarrowDevices is [Report.Narrow] for devices. A finding may sum up buffers on several
// devices; where it cannot be taken apart, the result is incomplete or has a warning.
func (r *Report) NarrowDevices(devices []string) *Report {
	if len(devices) == 0 {
		return r
	}
	n := *r
	n.Scope.Devices, n.Samples, n.OwnerSamples, n.BufferTimeline = slices.Clone(devices), nil, nil, BufferTimeline{}
	if !coversDevices(r.Scope, n.Scope) {
		n.Complete, n.Incomplete = false, append(listOf(n.Incomplete), "the report was saved with only device "+strings.Join(r.Scope.Devices, ", "))
	}
	keeps := func(b *Buffer) bool { return n.Scope.HasDevice(b.Device) }
	keepProcessBuffers(&n, r, keeps)
	keepBuffers(&n, r, keeps)
	narrowRanks(&n, r, nil)
	n.Owners = slices.DeleteFunc(listOf(r.Owners), func(o Owner) bool { return !slices.ContainsFunc(o.Devices, n.Scope.HasDevice) })
	if slices.ContainsFunc(n.Owners, func(o Owner) bool { return !coversDevices(n.Scope, Scope{Devices: o.Devices}) }) {
		n.warnOnce("the figures of a call site that uses other devices too are for all of them; a recording can be narrowed exactly")
	}
	n.Findings = []Finding{}
	for _, f := range r.Findings {
		if f, kept := n.findingOnDevices(f, r); kept {
			n.Findings = append(n.Findings, f)
		}
	}
	n.FindingCount = uint64(len(n.Findings))
	return &n
}

func (r *Report) warnOnce(text string) {
	if !slices.Contains(r.Warnings, text) {
		r.Warnings = append(listOf(r.Warnings), text)
	}
}

// findingOnDevices returns the part of a finding of whole that is on the buffers of r.
func (r *Report) findingOnDevices(f Finding, whole *Report) (_ Finding, kept bool) {
	if f.Kind == trace.KindNone {
		return f, f.Rule != RuleDatapathFault
	}
	device, _, _ := strings.Cut(f.Buffer, " ")
	return r.findingOnKept(f, whole, func(b *Buffer) bool { return r.Scope.HasDevice(b.Device) }, r.Scope.HasDevice(device), "buffers on several devices")
}

// findingOnKept is for a finding on a buffer. own says that r keeps the one that it names, and parts says what else it may sum up.
func (r *Report) findingOnKept(f Finding, whole *Report, keeps func(*Buffer) bool, own bool, parts string) (_ Finding, kept bool) {
	concerns := func(b *Buffer) bool {
		return b.Kind == f.Kind && (f.Rule != RuleDatapathFault || b.faultsIn(f.Verb) > 0)
	}
	isShared := f.Count > 1 && r.hasBuffer(concerns) && whole.hasBuffer(func(b *Buffer) bool { return concerns(b) && !keeps(b) })
	if !isShared {
		return f, own
	}
	if f.Rule == RuleDatapathFault {
		if all, _ := whole.faultsLike(f); all == f.Count { // so no other finding has any of them
			var worst *Buffer
			f.Count, worst = r.faultsLike(f)
			f.Buffer, f.PID, f.TID, f.Host, f.Rank, f.Lost = worst.String(), worst.PID, 0, worst.Host, worst.Rank, 0
			f.Message = fmt.Sprint(f.Buffer, when(worst.faultsIn(f.Verb) < f.Count, " and others"), ": ", layout.Plural(f.Count, "fault"),
				when(f.Verb != trace.VerbNone, " in "+f.Verb.String()), when(f.CallSite != "", " from "+f.CallSite))
			return f, true
		}
	}
	return f, r.keepsShared(f, own, parts)
}

// keepsShared decides on a finding that cannot be taken apart, and says so.
func (r *Report) keepsShared(f Finding, own bool, parts string) bool {
	doubt := "a finding of " + f.Rule + " may sum up " + parts + "; a recording can be narrowed exactly"
	if own {
		r.warnOnce(doubt)
	} else {
		r.markIncomplete(doubt)
	}
	return own
}

// faultsIn counts b's data-path faults inside a verb, or with VerbNone outside all.
func (b *Buffer) faultsIn(verb trace.Verb) uint64 {
	if verb != trace.VerbNone {
		return b.Verbs[verb]
	}
	faults := b.DatapathFaults()
	for _, inVerb := range b.Verbs {
		faults = excess(faults, inVerb)
	}
	return faults
}

// faultsLike counts the data-path faults that have f's kind and verb, and finds the buffer with most of them.
func (r *Report) faultsLike(f Finding) (faults uint64, worst *Buffer) {
	for _, b := range buffersOf(r) {
		if b.Kind == f.Kind {
			if faults += b.faultsIn(f.Verb); worst == nil || b.faultsIn(f.Verb) > worst.faultsIn(f.Verb) {
				worst = b
			}
		}
	}
	return faults, worst
}
