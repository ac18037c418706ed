package report

import "slices"

// The names of the rules.
const (
	RuleDatapathFault   = "datapath-fault"
	RuleStuckFault      = "stuck-fault"
	RuleDeviceFault     = "device-fault"
	RuleColdBuffer      = "cold-buffer"
	RuleDontForkSpill   = "dontfork-spill"
	RuleDontForkLeak    = "dontfork-leak"
	RuleForkUnprotected = "fork-unprotected"
	RuleForkStall       = "fork-stall"
	RuleChildCrash      = "child-crash"
	RuleStalePin        = "stale-pin"
	RuleMadviseFailed   = "madvise-failed"
	RuleRegisterSlow    = "register-slow"
	RuleRegisterChurn   = "register-churn"
	RulePinLeak         = "pin-leak"
	RuleVMAPressure     = "vma-pressure"
	RulePinFailed       = "pin-failed"
	RuleCreateFailed    = "create-failed"
)

// Rule describes one of the rules that make findings.
type Rule struct {
	Name       string
	Severity   Severity   // the usual one
	Severities []Severity // all that its findings can have
	Summary    string
}

// rules is the one list of rules, in the order of reports and of the manual. Gates
// read it, and package analysis runs what it lists. Here Severities has only the
// unusual ones.
var rules = []Rule{
	{Name: RuleDatapathFault, Severity: SeverityWarning, Summary: "a queue buffer, or any memory inside a verb, faulted in the data path"},
	{Name: RuleDeviceFault, Severity: SeverityWarning, Summary: "the device faults on an on-demand registration"},
	{Name: RuleColdBuffer, Severity: SeverityNote, Summary: "a live queue buffer has pages that will fault on first use"},
	{Name: RuleDontForkSpill, Severity: SeverityWarning, Summary: "DONTFORK on a buffer takes in other data in its pages"},
	{Name: RuleDontForkLeak, Severity: SeverityWarning, Summary: "memory stays DONTFORK after its last buffer is gone"},
	{Name: RuleForkUnprotected, Severity: SeverityError, Summary: "a fork shares pinned pages on a kernel that does not copy them"},
	{Name: RuleForkStall, Severity: SeverityWarning, Summary: "a fork copies 16 MiB or more of pinned pages"},
	{Name: RuleChildCrash, Severity: SeverityError, Summary: "a child touches memory that was kept from it"},
	{Name: RuleStalePin, Severity: SeverityWarning, Severities: []Severity{SeverityNote, SeverityError},
		Summary: "pinned pages are dropped and their address is used again"},
	{Name: RuleMadviseFailed, Severity: SeverityWarning, Summary: "fork or populate advice fails"},
	{Name: RuleRegisterSlow, Severity: SeverityWarning, Summary: "one registration takes 100 ms or more, mostly to fault its pages in"},
	{Name: RuleRegisterChurn, Severity: SeverityWarning, Summary: "the same pages are registered 100 times or more, each after the last was released"},
	{Name: RulePinLeak, Severity: SeverityWarning, Summary: "memory stays pinned after the process gave it up, or what one call site holds keeps growing"},
	{Name: RuleVMAPressure, Severity: SeverityWarning, Summary: "DONTFORK takes a process past 80% of vm.max_map_count"},
	{Name: RulePinFailed, Severity: SeverityError, Summary: "the memlock limit refuses a registration or a queue"},
	{Name: RuleCreateFailed, Severity: SeverityWarning, Severities: []Severity{SeverityNote},
		Summary: "a registration or a queue is refused, but not by the memlock limit"},
	{Name: RuleStuckFault, Severity: SeverityError, Summary: "a thread is in a page fault that does not end"},
}

// needs is the one table of what a trace must have to show each rule. Every
// rule also needs a complete trace, and so all of its hook groups.
var needs = map[string][]Evidence{
	RuleDatapathFault:   {EvidenceEvents, EvidenceQueue, EvidenceVerbs, EvidenceKnownRoles, EvidenceDeviceFaults},
	RuleDeviceFault:     {EvidenceEvents, EvidenceDeviceFaults, EvidenceKindMR},
	RuleColdBuffer:      {EvidenceLiveQueue, EvidencePageTables, EvidenceKnownRoles},
	RuleDontForkSpill:   {},
	RuleDontForkLeak:    {},
	RuleForkUnprotected: {EvidenceEvents, EvidenceAllKinds},
	RuleForkStall:       {EvidenceEvents, EvidenceAllKinds},
	RuleChildCrash:      {EvidenceEvents},
	RuleStalePin:        {EvidenceEvents, EvidencePinned, EvidencePageTables},
	RuleMadviseFailed:   {EvidenceEvents},
	RuleRegisterSlow:    {EvidenceEvents, EvidenceControlCalls, EvidenceKindMR},
	RuleRegisterChurn:   {EvidenceEvents, EvidenceControlCalls, EvidenceKindMR},
	RulePinLeak:         {EvidenceEvents, EvidenceControlCalls, EvidenceKindMR},
	RuleVMAPressure:     {EvidenceAllKinds},
	RulePinFailed:       {EvidenceEvents},
	RuleCreateFailed:    {EvidenceEvents, EvidenceControlCalls},
	RuleStuckFault:      {EvidenceDurations, EvidenceWholeTime},
}

// Needs returns the evidence without which a gate on the rule is inconclusive.
func (r Rule) Needs() []Evidence { return slices.Clone(needs[r.Name]) }

// Rules returns all the rules.
func Rules() []Rule {
	all := slices.Clone(rules)
	for i, rule := range all {
		all[i].Severities = append([]Severity{rule.Severity}, rule.Severities...)
	}
	return all
}

func ruleIndex(name string) int {
	return slices.IndexFunc(rules, func(rule Rule) bool { return rule.Name == name })
}

func ruleNames() []string {
	names := make([]string, len(rules))
	for i, rule := range rules {
		names[i] = rule.Name
	}
	return names
}
