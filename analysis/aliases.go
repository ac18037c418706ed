package analysis

import "qtrace/report"

// These types are defined in package report.
//
//nolint:revive // each has its comment there
type (
	Address        = report.Address
	Bucket         = report.Bucket
	Buffer         = report.Buffer
	CallSite       = report.CallSite
	Change         = report.Change
	Comparison     = report.Comparison
	Crash          = report.Crash
	Device         = report.Device
	Finding        = report.Finding
	ForkProtection = report.ForkProtection
	Gate           = report.Gate
	Host           = report.Host
	Identity       = report.Identity
	KindChange     = report.KindChange
	Library        = report.Library
	Madvise        = report.Madvise
	Merger         = report.Merger
	Outcome        = report.Outcome
	PageMap        = report.PageMap
	Phase          = report.Phase
	PhaseCounts    = report.PhaseCounts
	Process        = report.Process
	Rank           = report.Rank
	Report         = report.Report
	Residency      = report.Residency
	Rule           = report.Rule
	Sample         = report.Sample
	Scope          = report.Scope
	Severity       = report.Severity
	Stall          = report.Stall
	Timeline       = report.Timeline
	Totals         = report.Totals
	VerbChange     = report.VerbChange
	Verdict        = report.Verdict
)

// These constants are defined in package report.
const (
	Schema              = report.Schema
	PhaseNone           = report.PhaseNone
	PhasePopulate       = report.PhasePopulate
	PhasePin            = report.PhasePin
	PhaseSetup          = report.PhaseSetup
	PhaseDatapath       = report.PhaseDatapath
	SeverityNote        = report.SeverityNote
	SeverityWarning     = report.SeverityWarning
	SeverityError       = report.SeverityError
	Passed              = report.Passed
	Failed              = report.Failed
	Inconclusive        = report.Inconclusive
	RuleDatapathFault   = report.RuleDatapathFault
	RuleColdBuffer      = report.RuleColdBuffer
	RuleDontForkSpill   = report.RuleDontForkSpill
	RuleDontForkLeak    = report.RuleDontForkLeak
	RuleForkUnprotected = report.RuleForkUnprotected
	RuleForkStall       = report.RuleForkStall
	RuleChildCrash      = report.RuleChildCrash
	RuleStalePin        = report.RuleStalePin
	RuleMadviseFailed   = report.RuleMadviseFailed
	RuleVMAPressure     = report.RuleVMAPressure
	RulePinFailed       = report.RulePinFailed
)

// ParseReport is [report.Parse].
func ParseReport(data []byte) (*Report, error) { return report.Parse(data) }

// Compare is [report.Compare].
func Compare(before, after *Report) *Comparison { return report.Compare(before, after) }

// ParseGate is [report.ParseGate].
func ParseGate(spec string) (Gate, error) { return report.ParseGate(spec) }

// ParseComparisonGate is [report.ParseComparisonGate].
func ParseComparisonGate(spec string) (Gate, error) { return report.ParseComparisonGate(spec) }

// Rules is [report.Rules].
func Rules() []Rule { return report.Rules() }
