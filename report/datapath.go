package report

import "qtrace/trace"

// IsDatapathFault says which faults the rule datapath-fault counts: those in
// [PhaseDatapath] that were inside a verb or on a queue buffer. kind is
// KindNone on unnamed memory, and code says that the fault paged in code, which
// never counts.
func IsDatapathFault(phase Phase, kind trace.Kind, verb trace.Verb, code bool) bool {
	return phase == PhaseDatapath && !code && (verb != trace.VerbNone || kind.IsQueue())
}

// DatapathFaults returns how many of b's faults [IsDatapathFault] holds for.
// On a registration that is fewer than Faults.Datapath, which counts a phase.
func (b *Buffer) DatapathFaults() uint64 {
	if IsDatapathFault(PhaseDatapath, b.Kind, trace.VerbNone, false) {
		return b.Faults.Datapath
	}
	var inVerbs uint64
	for _, faults := range b.Verbs {
		inVerbs += faults
	}
	return inVerbs
}

// DatapathFaults returns the number of faults behind the datapath-fault
// findings: those on a queue buffer in the data path, or inside a verb.
func (r *Report) DatapathFaults() uint64 {
	var faults uint64
	for _, finding := range r.Findings {
		if finding.Rule == RuleDatapathFault {
			faults += finding.Count
		}
	}
	return faults
}
