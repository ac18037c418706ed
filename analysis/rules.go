package analysis

import (
	"embed"
	"fmt"
	"slices"
	"strings"
)

// Rule describes one of the rules that make findings.
type Rule struct {
	Name       string
	Severity   Severity   // the usual one
	Severities []Severity // all that its findings can have
	Summary    string
}

// rules is in the order of reports and of the manual. Here Severities has only the unusual ones.
var rules = []Rule{
	{Name: RuleDatapathFault, Severity: SeverityWarning, Summary: "a queue buffer, or any memory inside a verb, faulted in the data path"},
	{Name: RuleColdBuffer, Severity: SeverityNote, Summary: "a live queue buffer has pages that will fault on first use"},
	{Name: RuleDontForkSpill, Severity: SeverityWarning, Summary: "DONTFORK on a buffer takes in other data in its pages"},
	{Name: RuleDontForkLeak, Severity: SeverityWarning, Summary: "memory stays DONTFORK after its last buffer is gone"},
	{Name: RuleForkUnprotected, Severity: SeverityError, Summary: "a fork shares pinned pages on a kernel that does not copy them"},
	{Name: RuleForkStall, Severity: SeverityWarning, Summary: "a fork copies 16 MiB or more of pinned pages"},
	{Name: RuleChildCrash, Severity: SeverityError, Summary: "a child touches memory that was kept from it"},
	{Name: RuleStalePin, Severity: SeverityWarning, Severities: []Severity{SeverityNote, SeverityError},
		Summary: "pinned pages are dropped and their address is used again"},
	{Name: RuleMadviseFailed, Severity: SeverityWarning, Summary: "fork or populate advice fails"},
	{Name: RuleVMAPressure, Severity: SeverityWarning, Summary: "DONTFORK takes a process past 80% of vm.max_map_count"},
	{Name: RulePinFailed, Severity: SeverityError, Summary: "the memlock limit refuses a registration or a queue"},
}

// Rules returns all the rules.
func Rules() []Rule {
	all := slices.Clone(rules)
	for i, rule := range all {
		all[i].Severities = append([]Severity{rule.Severity}, rule.Severities...)
	}
	return all
}

//go:embed explanations/*.md
var explanations embed.FS

// Explain returns, as Markdown, the mechanism behind a rule, when it fires and
// how to mend what it finds. Its error lists the rules.
func Explain(rule string) (string, error) {
	if ruleIndex(rule) < 0 {
		return "", fmt.Errorf("unknown rule %q; use one of %s", rule, strings.Join(ruleNames(), ", "))
	}
	text, err := explanations.ReadFile("explanations/" + rule + ".md")
	return string(text), err
}

func ruleIndex(name string) int {
	return slices.IndexFunc(rules, func(rule Rule) bool { return rule.Name == name })
}

func severityOf(name string) Severity { return rules[ruleIndex(name)].Severity }

func ruleNames() []string {
	names := make([]string, len(rules))
	for i, rule := range rules {
		names[i] = rule.Name
	}
	return names
}
