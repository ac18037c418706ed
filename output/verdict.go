package output

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// severityTone takes a severity that a later qtrace added for a warning.
func severityTone(severity report.Severity) layout.Tone {
	switch severity {
	case report.SeverityNote:
		return layout.Strong
	case report.SeverityError:
		return layout.Bad
	}
	return layout.Warning
}

// verdict sums a report up in a line: first why it cannot be trusted, then the largest loss of time.
// Its tone is good only if there were queues to watch, the program did its work, nothing was
// missed, and nothing was found.
func verdict(r *report.Report) (string, layout.Tone) {
	summary, tone := faultSummary(r)
	if r.Mode == trace.ModeList && r.Warming != nil {
		summary, tone = warmingSummary(r)
	} else if r.Mode == trace.ModeList {
		summary, tone = coldSummary(r)
	}
	lost, lostTone := timeSummary(r)
	if lostTone == layout.Warning || tone == layout.Good {
		tone = lostTone
	}
	errors, warnings := rulesOf(r, layout.Bad), rulesOf(r, layout.Warning)
	switch {
	case errors != "" || r.WhyFailed() != "":
		tone = layout.Bad
	case warnings != "" || !r.Complete || r.CrashTotal() > 0:
		tone = layout.Warning
	}
	return joinKnown("; ",
		inconclusive(r.WhyFailed()),
		when(!r.Complete, "INCOMPLETE trace"),
		warmedMark(r),
		lost,
		when(errors != "", "error: "+errors),
		when(r.CrashTotal() > 0 && !strings.Contains(errors, report.RuleChildCrash), layout.Plural(r.CrashTotal(), "crash")),
		when(warnings != "", "warning: "+warnings),
		outlierSummary(r),
		summary,
	), tone
}

// inconclusive leads a verdict where the traced program failed.
func inconclusive(failure string) string { return when(failure != "", "INCONCLUSIVE: "+failure) }

// rulesOf lists the rules whose findings have a tone, but for the one that faultSummary covers.
func rulesOf(r *report.Report, tone layout.Tone) string {
	var rules []string
	for _, f := range r.Findings {
		if severityTone(f.Severity) == tone && f.Rule != report.RuleDatapathFault && !slices.Contains(rules, f.Rule) {
			rules = append(rules, f.Rule)
		}
	}
	return strings.Join(rules, ", ")
}

func faultSummary(r *report.Report) (string, layout.Tone) {
	var queues, faulted, datapath, setup uint64
	var where string
	var worst time.Duration
	for i := range r.Buffers {
		if b := &r.Buffers[i]; b.Kind.IsQueue() {
			queues += max(1, b.Folded)
			datapath += b.DatapathFaults()
			setup += b.Faults.Setup
			if b.DatapathFaults() > 0 {
				faulted, where, worst = faulted+1, bufferName(b), max(worst, b.WorstStall)
			}
		}
	}
	if faulted > 1 {
		where = layout.Plural(faulted, "queue buffer")
	}
	elsewhere := max(r.DatapathFaults(), datapath) - datapath
	span := " in " + layout.Duration(r.Duration)
	if worst > 0 && elsewhere == 0 { // the worst on any memory is often a library being read in
		span = "; the worst took " + stallTime(r, worst) + "; traced for " + layout.Duration(r.Duration)
	} else if r.WorstStall > 0 {
		span = "; worst stall " + stallTime(r, r.WorstStall) + span
	}
	if leadsWithLoss(r) { // the worst fault may be the least of it
		span = when(!isWindow(r), "; traced for "+layout.Duration(r.Duration))
	}
	narrowed := when(scope(r) != "", " in scope")
	switch {
	case datapath > 0 && elsewhere > 0:
		return fmt.Sprintf("%s in the data path, %s of them on %s%s", layout.Plural(datapath+elsewhere, "fault"),
			layout.Count(datapath), where, span), layout.Warning
	case datapath > 0:
		return fmt.Sprintf("%s in the data path, on %s%s", layout.Plural(datapath, "fault"), where, span), layout.Warning
	case elsewhere > 0:
		return layout.Plural(elsewhere, "fault") + " inside verbs, on memory other than queues" + span, layout.Warning
	case r.BlindSpot() != "":
		return "no data-path fault was seen, but the trace " + r.BlindSpot() + span, layout.Warning
	case len(r.Buffers) == 0:
		return "no RDMA buffer" + narrowed + " was seen" + span, layout.Strong
	case queues == 0:
		return "no queue" + narrowed + " was seen" + span, layout.Strong
	case !r.Complete:
		return "no data-path fault was seen, but some may have been missed" + span, layout.Warning
	case r.WhyFailed() != "":
		return "no data-path fault was seen until then" + span, layout.Warning
	}
	return "no queue" + narrowed + " faulted" + when(setup > 0, " in the data path") + span, layout.Good
}

// stallTime words the duration of a fault, which is a lower bound if that fault was not seen to end.
func stallTime(r *report.Report, d time.Duration) string {
	unfinished := slices.ContainsFunc(r.Stalls, func(s report.Stall) bool { return s.Unfinished && s.Duration == d })
	return layout.Duration(d) + when(unfinished, " or more")
}

// coldPages predicts a buffer's faults on its next lap.
func coldPages(b *report.Buffer) uint64 {
	if b.Residency == nil || !b.Kind.IsQueue() || b.Backing == trace.BackingMapped || b.Backing == trace.BackingDevice {
		return 0
	}
	return b.Residency.Cold
}

func coldSummary(r *report.Report) (string, layout.Tone) {
	if len(r.Buffers) == 0 {
		return "no RDMA buffer" + when(scope(r) != "", " in scope") + " was found", layout.Strong
	}
	var cold, pages, unread uint64
	for i := range r.Buffers {
		b := &r.Buffers[i]
		pages += coldPages(b)
		cold += min(1, coldPages(b))
		if b.Residency == nil && b.Kind.IsQueue() && b.Backing != trace.BackingMapped && b.Backing != trace.BackingDevice {
			unread++
		}
	}
	found := layout.Plural(len(r.Buffers), "buffer") + " in " + layout.Plural(len(owners(r)), "process") + "; "
	switch {
	case cold > 0:
		return found + layout.Plural(pages, "page") + " of " + layout.Plural(cold, "queue buffer") + " will fault on first use", layout.Warning
	case unread > 0:
		return found + "the pages of " + layout.Plural(unread, "queue buffer") + " could not be read", layout.Strong
	case r.BlindSpot() != "":
		return found + "no cold page was seen in a queue, but the trace " + r.BlindSpot(), layout.Warning
	}
	return found + "no queue " + when(!r.Complete, "that was seen ") + "has a cold page", layout.Good
}

func outlierSummary(r *report.Report) string {
	var names []string
	for _, rank := range r.Ranks {
		if rank.StandsOut != "" {
			names = append(names, rankName(rank))
		}
	}
	switch shown, left := first(names, 3); {
	case len(names) == 0:
		return ""
	case len(names) == 1:
		return names[0] + " stands out"
	default:
		return strings.Join(shown, ", ") + when(left > 0, " and "+layout.Count(left)+" more") + " stand out"
	}
}

func rankName(rank report.Rank) string {
	if rank.Rank < 0 {
		return rank.Host
	}
	return "rank " + strconv.Itoa(rank.Rank)
}

// scope says how the report was narrowed, if it was.
func scope(r *report.Report) string {
	s := r.Scope
	return joinKnown("; ",
		when(len(s.Kinds) > 0, "kind "+joinNames(s.Kinds, ", ")),
		when(len(s.Devices) > 0, "device "+strings.Join(s.Devices, ", ")),
		when(len(s.Verbs) > 0, "verb "+joinNames(s.Verbs, ", ")),
		when(len(s.Pods) > 0, "pod "+strings.Join(s.Pods, ", ")),
		when(len(s.Jobs) > 0, "job "+strings.Join(s.Jobs, ", ")),
		when(len(s.PIDs) > 0, "pid "+strings.ReplaceAll(strings.Trim(fmt.Sprint(s.PIDs), "[]"), " ", ", ")),
		joinKnown(" ", when(s.From > 0, "from "+s.From.String()), when(s.To > 0, "up to "+s.To.String())))
}

func alerts(r *report.Report, limit limits) []note {
	return slices.Concat(
		labelled("incomplete", layout.Bad, r.Incomplete, max(3, limit.items)),
		labelled("caution", layout.Warning, r.Warnings, max(2, limit.items)))
}
