package report

import (
	"fmt"
	"slices"
	"strings"

	"qtrace/trace"
)

// presence notes whether a JSON field is there, without the cost of decoding it.
type presence uint8

const (
	absent presence = iota
	null
	given
)

func (p *presence) UnmarshalJSON(value []byte) error {
	if *p = given; string(value) == "null" {
		*p = null
	}
	return nil
}

// outline has the fields that a gate relies on. Decoded, a field that was
// taken out would read as "nothing happened".
type outline struct {
	Complete, Incomplete, Lost, Mode, Latency, Verbs, Crashes, Failure, Lacks, Time presence

	CommandStatus presence `json:"command_status"`
	CrashCount    presence `json:"crash_count"`
	FindingCount  presence `json:"finding_count"`

	Scope struct {
		Kinds, Verbs presence
		From         presence `json:"from_ns"`
		To           presence `json:"to_ns"`
	}
	Findings *[]struct{ Rule, Severity, Count, Kind presence }
	Buffers  []struct {
		Kind, Backing, Live presence
		Faults              struct{ Datapath presence }
	}
}

// isFirstRelease reports whether the report has none of the fields that came with the table of evidence.
func (o *outline) isFirstRelease() bool {
	return o.Failure == absent && o.Lacks == absent && o.CrashCount == absent && o.FindingCount == absent
}

// missing names the fields that are gone. Some tools write an empty list as
// null, which is taken where another field confirms that the list was empty.
func (o *outline) missing(r *Report) (fields []string) {
	need := func(field string, there bool) {
		if !there && !slices.Contains(fields, field) {
			fields = append(fields, field)
		}
	}
	need("findings", o.Findings != nil)
	need("complete", o.Complete == given)
	need("incomplete", o.Incomplete != absent)
	need("lost", o.Lost == given)
	need("mode", o.Mode == given)
	need("latency", o.Latency == given)
	need("command_status", o.CommandStatus == given)
	need("verbs", o.Verbs != absent)
	need("scope", o.Scope.Kinds != absent && o.Scope.Verbs != absent && o.Scope.From == given && o.Scope.To == given)
	need("crashes", o.Crashes == given || o.Crashes == null && o.CrashCount == given)
	if !o.isFirstRelease() {
		need("failure", o.Failure == given)
		need("lacks", o.Lacks != absent)
		need("crash_count", o.CrashCount == given)
		need("finding_count", o.FindingCount == given)
	}
	if o.Findings != nil {
		for i, f := range *o.Findings {
			need("findings[].rule", f.Rule == given && r.Findings[i].Rule != "")
			need("findings[].severity", f.Severity == given)
			need("findings[].count", f.Count == given)
			need("findings[].kind", f.Kind == given)
		}
	}
	for _, b := range o.Buffers {
		need("buffers[].kind", b.Kind == given)
		need("buffers[].backing", b.Backing == given)
		need("buffers[].live", b.Live == given)
		need("buffers[].faults", b.Faults.Datapath == given)
	}
	return fields
}

// contradiction names a list that has less than the rest of r accounts for, or returns "".
func (r *Report) contradiction() string {
	has := func(rule string) bool {
		return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Rule == rule })
	}
	inVerbs := slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Rule == RuleDatapathFault && f.Verb != trace.VerbNone })
	switch {
	case uint64(len(r.Findings)) < r.FindingCount,
		!has(RuleDatapathFault) && r.hasBuffer(func(b *Buffer) bool { return b.Kind.IsQueue() && b.Faults.Datapath > 0 }),
		!has(RuleChildCrash) && !r.Scope.NarrowsBuffers() && slices.ContainsFunc(r.Crashes, func(c Crash) bool { return c.RDMA }):
		return "findings"
	case len(r.Crashes) == 0 && r.CrashCount > 0:
		return "crashes"
	case len(r.Verbs) == 0 && inVerbs:
		return "verbs"
	}
	return ""
}

// whyHollow says what has been taken out of a saved report, or returns "".
func (o *outline) whyHollow(r *Report) string {
	if fields := o.missing(r); len(fields) > 0 {
		return `the report was saved without "` + strings.Join(fields, `", "`) + `"`
	}
	if list := r.contradiction(); list != "" {
		return fmt.Sprintf("entries have been taken out of the report's %q", list)
	}
	return ""
}
