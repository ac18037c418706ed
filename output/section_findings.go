package output

import (
	"qtrace/internal/layout"
	"qtrace/report"
)

var findingSection = section{
	blocks: one(func(r *report.Report, limit limits) block { return findingBlock(r.Findings, limit) }),
	in:     onScreen | onPage | inListing,
	urgent: true,
}

// findingBlock prints a fix once, under all the findings that it fixes. Every
// rule that fired gets at least one finding and its fix, whatever the limits.
func findingBlock(findings []report.Finding, limit limits) block {
	type key struct {
		rule, fix, remedy string
		severity          report.Severity
	}
	var keys []key
	messages := map[key][]string{}
	for _, f := range findings {
		k := key{f.Rule, f.Fix, string(f.Remedy), f.Severity}
		if messages[k] == nil {
			keys = append(keys, k)
		}
		messages[k] = append(messages[k], f.Message+when(f.CallSiteLine != "", "; see "+f.CallSiteLine))
	}
	s := block{Title: "Findings", ID: listOfFindings}
	left, fixes := len(findings), map[string]int{}
	for _, k := range keys {
		if fixes[k.rule]++; fixes[k.rule] > limit.fixes {
			continue
		}
		shown, _ := first(messages[k], limit.messages)
		left -= len(shown)
		for _, message := range shown {
			s.Notes = append(s.Notes, note{k.severity.String(), severityTone(k.severity), k.rule + ": " + message})
		}
		if k.fix != "" {
			s.Notes = append(s.Notes, note{"fix", layout.Good, k.fix + when(limit.page && k.remedy != "", " (remedy "+k.remedy+")")})
		}
	}
	s.Notes = append(s.Notes, leftOut(left, "finding")...)
	return s
}
