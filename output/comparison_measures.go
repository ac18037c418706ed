package output

import (
	"fmt"
	"math"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
)

var quantityNames = map[report.Quantity]string{
	report.QuantityDatapathFaults: "data-path faults",
	report.QuantityStall:          "data-path stall",
	report.QuantitySetupTime:      "set-up time",
	report.QuantityForkTime:       "fork time",
	report.QuantityRegistrations:  "registrations",
	report.QuantityRegisterTime:   "registration time",
	report.QuantityDeviceFaults:   "device faults",
	report.QuantityDeviceStall:    "device stall",
	report.QuantityPinned:         "pinned memory",
	report.QuantityResident:       "in buffers",
	report.QuantityPeakMemory:     "peak memory",
}

func hasRepeats(c *report.Comparison) bool { return c.Runs.Before > 1 || c.Runs.After > 1 }

func amount(unit report.Unit, value uint64) string {
	switch {
	case unit == report.UnitCount || value == 0:
		return layout.Count(value)
	case unit == report.UnitBytes:
		return layout.Bytes(value)
	}
	return layout.Duration(time.Duration(min(value, math.MaxInt64)))
}

func medians(m report.Measure) string {
	return arrow(amount(m.Unit, m.Before.Median), amount(m.Unit, m.After.Median)).Text
}

// withInterval gives the farther end of the interval, as benchstat does.
func withInterval(unit report.Unit, e report.Estimate) string {
	switch reach := max(e.High-e.Median, e.Median-e.Low); {
	case reach == 0:
		return amount(unit, e.Median)
	case e.Median == 0:
		return "0 ± " + amount(unit, reach)
	default:
		return fmt.Sprintf("%s ± %.0f%%", amount(unit, e.Median), math.Ceil(100*float64(reach)/float64(e.Median)))
	}
}

// significance says what the runs show of a change, without the p-value.
func significance(m report.Measure) layout.Cell {
	before, after := float64(m.Before.Median), float64(m.After.Median)
	switch {
	case m.Certainty == report.CertaintyOneRun:
		return layout.Cell{Text: "one run cannot tell", Tone: layout.Quiet}
	case m.Certainty == report.CertaintyExact && before == after:
		return layout.Cell{Text: "no change", Tone: layout.Quiet}
	case m.Certainty == report.CertaintyNoise, m.Certainty == report.CertaintyTooFewRuns, before == after:
		return layout.Cell{Text: "no significant change", Tone: layout.Quiet}
	case before == 0:
		return layout.Cell{Text: "+" + amount(m.Unit, m.After.Median), Tone: layout.Warning}
	case after > before:
		return layout.Cell{Text: fmt.Sprintf("%+.1f%%", 100*(after/before-1)), Tone: layout.Warning}
	}
	return layout.Cell{Text: fmt.Sprintf("%+.1f%%", 100*(after/before-1)), Tone: layout.Good}
}

// measureTable has what repeats show: medians, intervals, and whether they differ.
func measureTable(c *report.Comparison) block {
	s := block{Title: "Medians", Table: layout.Table{Columns: []layout.Column{
		{Title: "median of"}, {Title: "before", Right: true}, {Title: "after", Right: true}, {Title: "change", Right: true}, {Title: "p", Right: true, Optional: true},
	}}}
	confidence, tooFew := 0.95, false
	for _, m := range c.Measures {
		p := fmt.Sprintf("%.3f", m.P)
		if m.P < 0.001 {
			p = "<0.001"
		}
		name := quantityNames[m.What] + when(m.What == report.QuantityResident && c.BuffersDiffer, " (not the same)")
		s.Table.Add(append(layout.Text(name, withInterval(m.Unit, m.Before), withInterval(m.Unit, m.After)), significance(m),
			layout.Cell{Text: when(m.Certainty != report.CertaintyExact && m.Certainty != report.CertaintyOneRun, p), Tone: layout.Quiet})...)
		confidence = min(confidence, m.Before.Confidence, m.After.Confidence)
		tooFew = tooFew || m.Certainty == report.CertaintyTooFewRuns || m.Certainty == report.CertaintyOneRun
	}
	s.Notes = []note{{Tone: layout.Quiet, Text: joinKnown("; ",
		fmt.Sprintf("%s before and %d after", layout.Plural(c.Runs.Before, "run"), c.Runs.After),
		when(confidence > 0, fmt.Sprintf("the intervals have %.0f%% confidence", math.Floor(100*confidence))+when(confidence < 0.95, " (95% takes 6 runs)")),
		when(tooFew, "too few runs to show a change: take 4 or more on each side"))}}
	return s
}
