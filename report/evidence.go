package report

import (
	"fmt"
	"slices"
	"strings"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// Evidence is something that a trace must have, or a rule could not have fired
// whatever the program did. Each [Rule] lists what it needs.
type Evidence string

// The kinds of evidence. docs/findings.md says what each means.
const (
	EvidenceEvents       Evidence = "events"
	EvidenceDurations    Evidence = "durations"
	EvidenceWholeTime    Evidence = "whole-time"
	EvidenceAllKinds     Evidence = "all-kinds"
	EvidencePinned       Evidence = "pinned"
	EvidenceControlCalls Evidence = "control-calls"
	EvidenceKindMR       Evidence = "kind-mr"
	EvidenceQueue        Evidence = "queue"
	EvidenceLiveQueue    Evidence = "live-queue"
	EvidenceVerbs        Evidence = "verbs"
	EvidencePageTables   Evidence = "page-tables"
	EvidenceKnownRoles   Evidence = "known-roles"
	EvidenceDeviceFaults Evidence = "device-faults"
)

// Lack is evidence that a trace does not have.
type Lack struct {
	Evidence Evidence `json:"evidence"`
	Reason   string   `json:"reason"` // goes on from "the trace"
}

// An evidenceCheck says why a report lacks one kind of evidence, or returns "".
type evidenceCheck struct {
	lacks func(r *Report) string
	// blindSpot is set where qtrace cannot see. Otherwise a flag told it not
	// to look, or there was nothing to look at.
	blindSpot bool
	// ofJob is set where one trace of a merged report is enough: a launcher has no queue.
	ofJob bool
}

var evidenceChecks = map[Evidence]evidenceCheck{
	EvidenceEvents: {blindSpot: true, lacks: func(r *Report) string {
		return when(r.Mode == trace.ModeList, "comes from qtrace ls, which watches nothing")
	}},
	EvidenceDurations: {lacks: func(r *Report) string {
		return when(!r.Latency && r.Mode != trace.ModeList, "did not time its faults")
	}},
	EvidenceWholeTime: {lacks: func(r *Report) string {
		return when(r.Scope.To > 0, "is cut off by --to")
	}},
	EvidenceAllKinds: {lacks: func(r *Report) string {
		return when(r.Scope.NarrowsBuffers(), "is narrowed by "+r.Scope.narrowingFlag()+", and the rule judges whole processes")
	}},
	EvidencePinned: {ofJob: true, lacks: func(r *Report) string {
		return when(r.Scope.NarrowsBuffers() && !r.hasBuffer(func(b *Buffer) bool { return b.Pinned }), "saw no pinned buffer"+r.ofKinds())
	}},
	EvidenceControlCalls: {lacks: func(*Report) string { return "" }}, // only Lacks says so
	EvidenceQueue: {ofJob: true, lacks: func(r *Report) string {
		// With --kind mr the question is about faults inside verbs, and the queues are out of sight.
		asked := len(r.Scope.Kinds) == 0 || slices.ContainsFunc(r.Scope.Kinds, trace.Kind.IsQueue)
		return when(asked && !r.hasBuffer(func(b *Buffer) bool { return b.Kind.IsQueue() }), "saw no queue"+r.ofKinds())
	}},
	EvidenceLiveQueue: {ofJob: true, lacks: func(r *Report) string {
		if !r.hasBuffer(func(b *Buffer) bool { return b.Live && b.Kind.IsQueue() }) {
			return "has no queue" + r.ofKinds() + " that is still alive"
		}
		return when(r.Mode != trace.ModeList && r.hasBuffer(isUnread), "had not read the pages of every queue")
	}},
	EvidenceVerbs: {ofJob: true, lacks: func(r *Report) string {
		provider := r.hasBuffer(func(b *Buffer) bool { return b.Device != "" }) ||
			slices.ContainsFunc(r.Libraries, func(l Library) bool { return l.Provider })
		return when(len(r.Scope.Verbs) > 0 && !provider, "is narrowed by --verb, and saw no provider that has verbs")
	}},
	EvidencePageTables: {blindSpot: true, lacks: func(r *Report) string {
		return when(r.Mode == trace.ModeList && r.hasBuffer(isUnread), "could not read the pages of every queue")
	}},
	EvidenceKindMR: {lacks: func(r *Report) string {
		return when(len(r.Scope.Kinds) > 0 && !slices.Contains(r.Scope.Kinds, trace.KindMR), "is narrowed by --kind, which leaves out the registrations")
	}},
	EvidenceKnownRoles: {blindSpot: true, lacks: faultsOnDEVX},
	EvidenceDeviceFaults: {blindSpot: true, lacks: func(r *Report) string {
		return when(r.hasBuffer((*Buffer).hidesDeviceFaults), "has on-demand memory, on which the device's own faults are not seen")
	}},
}

func isUnread(b *Buffer) bool {
	return b.Live && b.Kind.IsQueue() && b.isOwnMemory() && b.Residency == nil
}

// faultsOnDEVX: a program writes to the queues in DEVX memory without a verb, so
// their faults are findings only if it is known where they lie.
func faultsOnDEVX(r *Report) string {
	var faults, cold uint64
	for i := range r.Buffers {
		if b := &r.Buffers[i]; b.Kind == trace.KindDEVX && !b.Split {
			faults += excess(b.Faults.Datapath, b.DatapathFaults())
			if r.Mode == trace.ModeList && b.Residency != nil {
				cold += b.Residency.Cold
			}
		}
	}
	switch {
	case faults > 0 && len(r.Scope.Verbs) == 0:
		return "has " + layout.Plural(faults, "fault") + " on devx memory, which may hold queues"
	case cold > 0:
		return "has " + layout.Plural(cold, "cold page") + " in devx memory, which may hold queues"
	}
	return ""
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func (r *Report) hasBuffer(matches func(*Buffer) bool) bool {
	for i := range r.Buffers {
		if matches(&r.Buffers[i]) {
			return true
		}
	}
	return false
}

func (r *Report) ofKinds() string {
	return when(len(r.Scope.Kinds) > 0, " of kind "+joinNames(r.Scope.Kinds, " or ")) +
		when(len(r.Scope.Devices) > 0, " on "+strings.Join(r.Scope.Devices, " or "))
}

// lacks says why r does not have some evidence, or returns "".
func (r *Report) lacks(evidence Evidence) string {
	if why := evidenceChecks[evidence].lacks(r); why != "" {
		return why
	}
	if at := slices.IndexFunc(r.Lacks, func(l Lack) bool { return l.Evidence == evidence }); at >= 0 {
		return r.Lacks[at].Reason
	}
	return ""
}

// firstLack returns why r could not have shown a rule, or "". With
// onlyBlindSpots it leaves out what qtrace was not asked to look for.
func (r *Report) firstLack(rule string, onlyBlindSpots bool) string {
	for _, evidence := range rules[ruleIndex(rule)].Needs() {
		if onlyBlindSpots && !evidenceChecks[evidence].blindSpot {
			continue
		}
		if why := r.lacks(evidence); why != "" {
			return why
		}
	}
	return ""
}

// BlindSpot says why the data path may have faulted though no finding says so,
// in words that go on from "the trace". It returns "" if there is no such reason.
func (r *Report) BlindSpot() string {
	if r.Mode == trace.ModeList {
		return r.firstLack(RuleColdBuffer, true)
	}
	return r.firstLack(RuleDatapathFault, true)
}

// mergeLacks keeps what any one trace lacks, which the merged fields may no longer show.
func mergeLacks(*sharedRemarks) sectionMerger {
	var lacks []Lack
	return sectionMerger{
		add: func(r *Report) {
			for _, rule := range rules {
				for _, evidence := range rule.Needs() {
					if evidenceChecks[evidence].ofJob || slices.ContainsFunc(lacks, func(l Lack) bool { return l.Evidence == evidence }) {
						continue
					}
					if why := r.lacks(evidence); why != "" {
						lacks = append(lacks, Lack{evidence, when(traceName(r) != "", fmt.Sprintf("of %s ", traceName(r))) + why})
					}
				}
			}
		},
		fill: func(merged *Report) { merged.Lacks = listOf(lacks) },
	}
}

// narrowLacks remembers the DEVX memory that is left out, since the queues that are asked for may lie in it.
func narrowLacks(narrowed, whole *Report, kinds []trace.Kind) {
	if why := faultsOnDEVX(whole); why != "" && !slices.Contains(kinds, trace.KindDEVX) && slices.ContainsFunc(kinds, trace.Kind.IsQueue) {
		narrowed.Lacks = append(listOf(whole.Lacks), Lack{EvidenceKnownRoles, why})
	}
}
