package report

import (
	"cmp"
	"slices"
	"strings"
)

// CheckComparison fails on a regression or a new finding, if the gate names those, and
// applies the rest of the gate to each later run. It passes only if all programs
// lived to do their work.
func (g Gate) CheckComparison(c *Comparison) Outcome {
	before, after := c.runs()
	// A run that died early, or was not watched, has few faults for that reason alone.
	isBaseline := firstOf(before, func(r *Report) string { return cmp.Or(r.WhyFailed(), r.lacks(EvidenceEvents)) }) == ""
	if g.regression && len(c.Regressions) > 0 && isBaseline {
		return Outcome{Failed, "regression: " + strings.Join(c.Regressions, "; ")}
	}
	if rules := alarmingRules(c.New); g.newFinding && len(rules) > 0 {
		return Outcome{Failed, "new finding: " + strings.Join(rules, ", ")}
	}
	var outcome Outcome
	for _, r := range after {
		if next := g.Check(r); next.Verdict == Failed {
			return next
		} else if outcome.Verdict == Passed {
			outcome = next
		}
	}
	switch failure := failureOfEither(before, after); {
	case g.empty():
		return outcome
	case failure != "":
		return Outcome{Inconclusive, failure}
	case outcome.Verdict != Passed || !g.regression && !g.newFinding:
		return outcome
	}
	comparing := Gate{regression: g.regression, newFinding: g.newFinding}
	if why := firstOf(before, func(r *Report) string { return cmp.Or(whyInconclusive(r), comparing.whyBlind(r)) }); why != "" {
		return Outcome{Inconclusive, "the earlier trace " + why}
	}
	if slices.ContainsFunc(after, func(r *Report) bool { return !covers(r.Scope, c.Before.Scope) }) {
		return Outcome{Inconclusive, "the later report is narrowed to less than the earlier one"}
	}
	if g.newFinding {
		if why := c.whyNewFindingsMayHide(); why != "" {
			return Outcome{Inconclusive, why}
		}
	}
	return outcome
}

// runs also serves a Comparison that its user has put together.
func (c *Comparison) runs() (before, after []*Report) {
	if len(c.BeforeRuns) == 0 || len(c.AfterRuns) == 0 {
		return []*Report{c.Before}, []*Report{c.After}
	}
	return c.BeforeRuns, c.AfterRuns
}

// alarmingRules names the rules of the warnings and errors among findings.
func alarmingRules(findings []Finding) (rules []string) {
	for _, f := range findings {
		if f.Severity >= SeverityWarning && severityNames.Has(f.Severity) && !slices.Contains(rules, f.Rule) {
			rules = append(rules, f.Rule)
		}
	}
	return rules
}

// whyNewFindingsMayHide names a finding that BEFORE could not have shown, or a rule that only AFTER could not.
func (c *Comparison) whyNewFindingsMayHide() string {
	for _, f := range c.Undecided {
		if f.InAfter && f.Severity != SeverityNote {
			return f.Rule + " may be new or not, since " + f.Why
		}
	}
	for _, f := range c.New {
		if f.Severity != SeverityNote {
			return f.Rule + " is new, and has a severity that this qtrace does not know"
		}
	}
	before, after := c.runs()
	for _, rule := range Rules() {
		lack := func(r *Report) string { return r.firstLack(rule.Name, false) }
		if why := firstOf(after, lack); why != "" && slices.Max(rule.Severities) >= SeverityWarning && firstOf(before, lack) == "" {
			return "the later trace " + why + ", so it cannot rule out " + rule.Name
		}
	}
	return ""
}
