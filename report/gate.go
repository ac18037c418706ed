package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qtrace/internal/spelling"
	"qtrace/trace"
)

// The names that only a gate on a comparison takes.
const (
	gateRegression = "regression"
	gateNewFinding = "new-finding"
)

// Gate decides whether a report is good enough, as --fail-on does. The zero
// value passes everything.
type Gate struct {
	rules      []string
	severity   Severity // and those above it; 0 for none
	regression bool
	newFinding bool
}

// Outcome is a gate's verdict and, unless it passed, one line that says why.
type Outcome struct {
	Verdict Verdict
	Reason  string
}

// ParseGate reads a list of rules and severities with commas between them. A
// severity includes those above it. An empty spec gives the zero Gate.
func ParseGate(spec string) (Gate, error) { return parseGate(spec, false) }

// ParseComparisonGate is [ParseGate] with two more names: "regression", and
// "new-finding" for a warning or an error that the earlier run did not have.
func ParseComparisonGate(spec string) (Gate, error) { return parseGate(spec, true) }

func parseGate(spec string, comparing bool) (Gate, error) {
	var gate Gate
	if spec == "" {
		return gate, nil
	}
	for typed := range strings.SplitSeq(spec, ",") {
		name := spelling.Fold(typed)
		var severity Severity
		switch {
		case slices.Contains(ruleNames(), name):
			gate.rules = append(gate.rules, name)
		case name == gateRegression && comparing:
			gate.regression = true
		case name == gateNewFinding && comparing:
			gate.newFinding = true
		case name == gateRegression, name == gateNewFinding:
			return Gate{}, fmt.Errorf("%q needs two runs; use it with qtrace diff", name)
		case name != "" && severity.UnmarshalText([]byte(name)) == nil:
			if gate.severity == 0 || severity < gate.severity {
				gate.severity = severity
			}
		default:
			valid := append(ruleNames(), "note", "warning", "error")
			if comparing {
				valid = slices.Insert(valid, 0, gateRegression, gateNewFinding)
			}
			return Gate{}, spelling.Unknown("rule or severity", strings.TrimSpace(typed), valid)
		}
	}
	return gate, nil
}

func (g Gate) empty() bool {
	return len(g.rules) == 0 && g.severity == 0 && !g.regression && !g.newFinding
}

// Check fails a report that has one of the gate's findings. Without one it is
// inconclusive if the program failed, if the trace is incomplete, saw no buffer in
// its scope or lacks what a rule [Rule.Needs], or if the answer depends on a mode or
// a severity that only a newer qtrace knows.
func (g Gate) Check(report *Report) Outcome {
	if g.empty() {
		return Outcome{}
	}
	var fired []string
	var unranked *Finding // its severity may be above the gate's or below it
	for i := range report.Findings {
		finding := &report.Findings[i]
		ranked := finding.Severity != 0 && severityNames.Has(finding.Severity)
		if g.severity != 0 && !ranked {
			unranked = finding
		}
		covered := slices.Contains(g.rules, finding.Rule) || g.severity != 0 && ranked && finding.Severity >= g.severity
		if covered && !slices.Contains(fired, finding.Rule) {
			fired = append(fired, finding.Rule)
		}
	}
	if len(fired) > 0 {
		return Outcome{Failed, "found " + strings.Join(fired, ", ")}
	}
	if why := report.WhyFailed(); why != "" {
		return Outcome{Inconclusive, why}
	}
	if why := cmp.Or(whyInconclusive(report), g.whyBlind(report)); why != "" {
		return Outcome{Inconclusive, "the trace " + why}
	}
	if unranked != nil {
		return Outcome{Inconclusive, fmt.Sprintf("%s has the severity %q, which this qtrace does not know", unranked.Rule, unranked.Severity)}
	}
	return Outcome{}
}

// whyBlind says which of the gate's rules the trace could not have shown, or returns "".
//
// A severity stands for all of its rules, less those that the user's flags rule
// out or that have nothing to judge. Otherwise no finished run could pass "note".
func (g Gate) whyBlind(report *Report) string {
	named := g.rules
	if g.regression {
		named = append(slices.Clone(named), RuleDatapathFault)
	}
	for _, rule := range named {
		if why := report.firstLack(rule, false); why != "" {
			return why + ", so it cannot rule out " + rule
		}
	}
	severity := g.severity
	if g.newFinding {
		severity = min(cmp.Or(severity, SeverityWarning), SeverityWarning)
	}
	for _, rule := range Rules() {
		if severity == 0 || slices.Max(rule.Severities) < severity {
			continue
		}
		if why := report.firstLack(rule.Name, true); why != "" {
			return why + ", so it cannot rule out " + rule.Name + when(report.Mode == trace.ModeList, "; name rules that it can, such as "+RuleColdBuffer)
		}
	}
	return ""
}

// whyInconclusive says why the lack of a finding proves nothing, or returns "".
func whyInconclusive(report *Report) string {
	switch {
	case !report.Complete:
		return "is incomplete: " + strings.Join(report.Incomplete, "; ")
	case !isKnownMode(report.Mode):
		return fmt.Sprintf("has the mode %q, which this qtrace does not know", report.Mode)
	case report.Scope.From > 0 && report.Duration <= 0:
		return "ended before the time that --from gives"
	case len(report.UnseenDevices()) > 0:
		return "saw no device " + strings.Join(report.UnseenDevices(), " or ")
	case len(report.UnseenWorkloads()) > 0:
		return "saw no process in " + strings.Join(report.UnseenWorkloads(), " or ")
	case len(report.Buffers) > 0:
		return ""
	}
	return "saw no buffer" + report.ofKinds()
}

func joinNames[T fmt.Stringer](values []T, separator string) string {
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = value.String()
	}
	return strings.Join(names, separator)
}
