package rules

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

func init() { register(report.RuleDatapathFault, newDatapathFault) }

func newDatapathFault(l *ledger.Ledger, out findings.Sink) hooks {
	// The ledger counts these faults, because it takes counts back when a buffer is named.
	h := hooks{judge: func(draft findings.Sink) {
		for group := range l.DatapathGroups() {
			if group.Faults > 0 {
				remedy := remedyFor(group.Reason, group.Setting)
				remedy = remedy.Worded(offerWarm(l, group.Buffer, group.Reason, group.Comm, group.PID) + remedy.Text())
				draft.Write(describeGroup(group, l.Session.Start.Wall), remedy, group.Serial)
			}
		}
	}}
	if out.Notifies() {
		h.on.DatapathFault = func() { out.Notify(0) }
	}
	return h
}

func describeGroup(d *ledger.DatapathGroup, start time.Time) report.Finding {
	found := report.Finding{Count: d.Faults, PID: d.PID, TID: d.TID, CallSite: d.Site, CallSiteLine: d.Line, Kind: d.Kind, Verb: d.Verb}
	found.Lost, found.First, found.Last = d.Stall, start.Add(d.First), start.Add(d.Last)
	text := d.Memory
	if d.Buffer != nil {
		found.Buffer = d.Buffer.String()
		text = found.Buffer
	}
	if d.MoreBuffers {
		text += " and others"
	} else if d.Buffers > 1 {
		text += " and " + layout.Count(d.Buffers-1) + " more"
	}
	text += ": " + countByCause(d)
	if d.Verb != trace.VerbNone {
		text += " in " + d.Verb.String()
	}
	if d.Site != "" {
		text += " from " + d.Site
	}
	text += " on " + threadOf(d.Thread, d.TID)
	if d.Stall > 0 {
		text += ", stalling it " + layout.Duration(d.Stall)
	}
	found.Message = text
	return found
}

func countByCause(d *ledger.DatapathGroup) string {
	counts := d.Causes.Map()
	cause := slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(x, y trace.Cause) int { return cmp.Compare(counts[x], counts[y]) })
	switch {
	case cause == trace.CauseUnknown:
		return layout.Plural(d.Faults, "fault")
	case counts[cause] < d.Faults:
		return layout.Plural(d.Faults, "fault") + ", mostly " + cause.String() + ","
	default:
		return layout.Plural(d.Faults, cause.String()+" fault")
	}
}
