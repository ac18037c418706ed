package output

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// Every program loses a few milliseconds as it starts. A loss is worth the first words
// of a verdict from these amounts on, and a warning from ten times the first.
const (
	notableDelay = 10 * time.Millisecond
	notableTotal = 100 * time.Millisecond
	// A window has lost nothing if it lost less than this, and less than a hundredth of its length.
	negligible = time.Millisecond
)

const windowFormat = "15:04:05.000"

func isWindow(r *report.Report) bool { return r.Scope.From > 0 || r.Scope.To > 0 }

// largestLoss returns the kind of delay that cost most, and how much of that was memory's doing:
// a thread that is preempted in a fault would have been preempted anywhere.
func largestLoss(a *report.TimeAccount) (what trace.Activity, own report.Spent) {
	for _, total := range a.Totals {
		var spent report.Spent
		for _, reason := range a.Reasons {
			if reason.What == total.What && reason.Reason != trace.ReasonPreempted {
				spent.Add(reason.Spent)
			}
		}
		if spent.Total > own.Total || what == trace.ActivityUnknown {
			what, own = total.What, spent
		}
	}
	return what, own
}

// leadsWithLoss reports whether time is what a reader of r should hear of first.
func leadsWithLoss(r *report.Report) bool {
	if isWindow(r) {
		return r.Time.Total > 0 && (r.Time.Total >= min(negligible, r.Duration/100) || r.DatapathFaults() > 0)
	}
	_, own := largestLoss(&r.Time)
	// The account is of all memory, which is not what such a reader asked about.
	return !r.Scope.NarrowsBuffers() && len(r.Scope.Verbs) == 0 && (own.Worst >= notableDelay || own.Total >= notableTotal)
}

// timeSummary says what lost most time, or for a window that nothing did. It is "" where there is
// nothing to say. The tone is the best that the verdict can then have.
func timeSummary(r *report.Report) (string, layout.Tone) {
	window := "from " + r.Start.Format(windowFormat) + " to " + r.Start.Add(r.Duration).Format(windowFormat)
	switch {
	case leadsWithLoss(r):
		what, own := largestLoss(&r.Time)
		tone, share := layout.Strong, r.Duration > 0 && own.Total >= r.Duration/10
		if own.Worst >= 10*notableDelay || share && (isWindow(r) || own.Total >= notableTotal) {
			tone = layout.Warning
		}
		return joinKnown("; ", lossText(&r.Time, what), when(isWindow(r), windowShare(r)+" "+window)), tone
	case !isWindow(r) || r.Mode == trace.ModeList:
		return "", layout.Good
	}
	took := "no fault, call or fork took time "
	if r.Time.Total > 0 {
		took = "faults and calls took only " + layout.Duration(r.Time.Total) + " "
	}
	if why := r.WhyUntimed(); why != "" {
		return "memory cannot be ruled out " + window + ": the trace " + why, layout.Warning
	}
	// What is wrong there may have done its harm without taking any time.
	if r.CrashTotal() > 0 || slices.ContainsFunc(r.Findings, func(f report.Finding) bool { return f.Severity != report.SeverityNote }) {
		return "", layout.Good
	}
	return "memory was not the cause: " + took + window, layout.Good
}

// windowShare compares the window with the thread that lost most of it.
func windowShare(r *report.Report) string {
	if len(r.Time.Threads) == 0 {
		return "in the window"
	}
	most := r.Time.Threads[0]
	return fmt.Sprintf("%s lost %s of the %s", threadPhrase(r, most.Thread), layout.Duration(most.Total), layout.Duration(r.Duration))
}

// lossText gives the time of one kind of delay, with the call site and the reason that have most of it.
func lossText(a *report.TimeAccount, what trace.Activity) string {
	all, site, reason := a.Of(what), "", ""
	shown := all
	nearlyAll := func(part report.Spent) bool { return part.Total >= all.Total/10*9 }
	if at := slices.IndexFunc(a.CallSites, func(s report.SiteTime) bool { return s.What == what }); at >= 0 {
		if most := a.CallSites[at]; most.CallSite != "" && most.Total > all.Total/2 {
			site = when(!nearlyAll(most.Spent), " mostly") + " from " + most.CallSite
			if nearlyAll(most.Spent) { // the count is then that site's too
				shown = most.Spent
			}
		}
	}
	if at := slices.IndexFunc(a.Reasons, func(r report.ReasonTime) bool { return r.What == what }); at >= 0 {
		if most := a.Reasons[at]; isWait(most.Reason) && most.Total > all.Total/2 {
			if nearlyAll(most.Spent) { // one fault that waited is the news, and not a thousand quick ones beside it
				shown = most.Spent
			}
			phrase := reasonPhrase(most.Why, nil)
			if b := longestWith(a, most.Why, what).Blocker; blockerText(b) != "" {
				phrase = "waiting for " + cmp.Or(blockingCall(b), blockerText(b))
			}
			reason = "," + when(!nearlyAll(most.Spent), " mostly") + " " + phrase
		}
	}
	unfinished := slices.ContainsFunc(a.Longest, func(d report.Delay) bool { return d.What == what && d.Unfinished })
	return layout.Duration(shown.Total) + when(unfinished, " or more") + " lost in " + layout.Plural(max(1, shown.Count), activityNoun(what)) + site + reason
}

// longestWith returns the longest listed delay of a kind that had a reason, or the zero value.
func longestWith(a *report.TimeAccount, why report.Why, what trace.Activity) report.Delay {
	if at := slices.IndexFunc(a.Longest, func(d report.Delay) bool { return d.What == what && d.Why == why }); at >= 0 {
		return a.Longest[at]
	}
	return report.Delay{}
}
