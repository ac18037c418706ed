package analysis

import "slices"

// Rule describes one of the rules that make findings.
type Rule struct {
	Name     string
	Severity Severity // of most of its findings
	Summary  string
}

var rules = []Rule{
	{RuleDatapathFault, SeverityWarning, "a queue buffer, or any memory inside a verb, faulted in the data path"},
	{RuleColdBuffer, SeverityNote, "a live queue buffer has pages that will fault on first use"},
	{RuleDontForkSpill, SeverityWarning, "DONTFORK on a buffer takes in other data in its pages"},
	{RuleDontForkLeak, SeverityWarning, "memory stays DONTFORK after its last buffer is gone"},
	{RuleForkUnprotected, SeverityError, "a fork shares pinned pages on a kernel that does not copy them"},
	{RuleForkStall, SeverityWarning, "a fork copies 16 MiB or more of pinned pages"},
	{RuleChildCrash, SeverityError, "a child touches memory that was kept from it"},
	{RuleStalePin, SeverityWarning, "pinned pages are dropped and their address is used again"},
	{RuleMadviseFailed, SeverityWarning, "fork or populate advice fails"},
	{RuleVMAPressure, SeverityWarning, "DONTFORK takes a process past 80% of vm.max_map_count"},
	{RulePinFailed, SeverityError, "the memlock limit refuses a registration or a queue"},
}

// Rules returns all the rules.
func Rules() []Rule { return slices.Clone(rules) }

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
