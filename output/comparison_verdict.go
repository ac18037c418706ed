package output

import (
	"cmp"
	"slices"
	"strings"

	"qtrace/internal/layout"
	"qtrace/report"
)

// comparisonVerdict leads with a new error, and then with what changed most.
func comparisonVerdict(c *report.Comparison) (string, layout.Tone) {
	faults, measured := c.Measure(report.QuantityDatapathFaults)
	if !measured {
		faults = report.Measure{
			What: report.QuantityDatapathFaults, Unit: report.UnitCount,
			Before: report.Estimate{Median: c.Datapath.Before}, After: report.Estimate{Median: c.Datapath.After},
		}
	}
	var changes []string
	var better, worse bool
	mention := func(m report.Measure) {
		changes = append(changes, movement(m), when(m.What == faults.What && c.Total.Moved > 0, layout.Count(c.Total.Moved)+" moved to populate"))
		better, worse = better || m.After.Median < m.Before.Median, worse || m.After.Median > m.Before.Median
	}
	faultsChanged := faults.Before.Median != faults.After.Median && faults.Certainty != report.CertaintyNoise
	for i, what := range c.Leading {
		if m, _ := c.Measure(what); i < 3 || what == faults.What {
			mention(m)
		}
	}
	if faultsChanged && !slices.Contains(c.Leading, faults.What) {
		mention(faults)
	}
	// The count of data-path faults already speaks for that rule, if it changed.
	rules := func(findings []report.Finding, label string, severities ...report.Severity) string {
		var names []string
		for _, f := range findings {
			if slices.Contains(severities, f.Severity) && !slices.Contains(names, f.Rule) && (f.Rule != report.RuleDatapathFault || !faultsChanged) {
				names = append(names, f.Rule)
			}
		}
		return when(len(names) > 0, label+strings.Join(names, ", "))
	}
	newErrors, newWarnings := rules(c.New, "new error: ", report.SeverityError), rules(c.New, "new warning: ", report.SeverityWarning)
	resolved := rules(c.Resolved, "resolved: ", report.SeverityError, report.SeverityWarning)

	tone := layout.Strong
	switch {
	case c.Failure != "" || len(c.Regressions) > 0 || newErrors+newWarnings != "" || faultsChanged && faults.After.Median > faults.Before.Median:
		tone = layout.Bad
	case !c.Complete || len(c.Warnings) > 0 || worse:
		tone = layout.Warning
	case better || resolved != "":
		tone = layout.Good
	case faults.After.Median > 0:
		tone = layout.Warning
	}
	return joinKnown("; ",
		inconclusive(c.Failure), when(!c.Complete, "INCOMPLETE trace"), newErrors, joinKnown("; ", changes...), newWarnings, resolved,
		when(!faultsChanged, standstill(faults)), when(len(c.Regressions) > 0, layout.Plural(len(c.Regressions), "regression")), warmedSides(c)), tone
}

func movement(m report.Measure) string {
	return quantityNames[m.What] + cmp.Or(when(m.After.Median > m.Before.Median, " rose"), " fell") +
		" from " + amount(m.Unit, m.Before.Median) + " to " + amount(m.Unit, m.After.Median) +
		when(m.Certainty == report.CertaintyOneRun && m.Unit == report.UnitNanoseconds, " in one run") +
		when(m.Certainty == report.CertaintyTooFewRuns, " in too few runs to be sure")
}

func standstill(faults report.Measure) string {
	switch {
	case faults.Certainty == report.CertaintyNoise, faults.Certainty == report.CertaintyTooFewRuns:
		return "no significant change in data-path faults (" + medians(faults) + ")"
	case faults.Before.Median == 0 && faults.Before.High+faults.After.High == 0:
		return "no data-path fault was seen in either run"
	}
	return "data-path faults stayed at " + layout.Count(faults.Before.Median)
}

func warmedSides(c *report.Comparison) string {
	if c.Warmed.Before && c.Warmed.After {
		return "both sides were warmed by qtrace"
	}
	return when(c.Warmed.Before, "BEFORE was warmed by qtrace") + when(c.Warmed.After, "AFTER was warmed by qtrace")
}
