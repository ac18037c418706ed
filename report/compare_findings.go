package report

import (
	"cmp"
	"slices"

	"qtrace/trace"
)

// subject is what two findings of different runs must share to be the same.
// Process ids, addresses, counts and fixes change from run to run, or with the provider.
type subject struct {
	rule   string
	kind   trace.Kind
	verb   trace.Verb
	reason Refusal
}

// sitedFinding is the gravest finding on one subject from one call site.
type sitedFinding struct {
	Finding
	isPaired bool
}

// bySubject has one entry for each subject and call site, from whichever run has its gravest finding.
func bySubject(runs []*Report) map[subject][]*sitedFinding {
	type place struct {
		subject
		site string
	}
	var all []Finding
	for _, r := range runs {
		all = append(all, r.Findings...)
	}
	slices.SortStableFunc(all, Finding.Compare)
	findings, seen := map[subject][]*sitedFinding{}, map[place]bool{}
	for _, f := range all {
		if at := (place{subject{f.Rule, f.Kind, f.Verb, f.Reason}, f.CallSite}); !seen[at] {
			seen[at], findings[at.subject] = true, append(findings[at.subject], &sitedFinding{Finding: f})
		}
	}
	return findings
}

// changedFindings pairs the findings of one subject, and returns those that are left over or got graver.
//
// Equal call sites pair first. The rest pair in any order, since a rebuild renames
// a function or moves an offset: only a call site too many is new.
func changedFindings(before, after []*sitedFinding) (appeared, gone []Finding) {
	for _, sameSite := range []bool{true, false} {
		for _, f := range after {
			at := slices.IndexFunc(before, func(old *sitedFinding) bool { return !old.isPaired && (!sameSite || old.CallSite == f.CallSite) })
			if f.isPaired || at < 0 {
				continue
			}
			if f.isPaired, before[at].isPaired = true, true; f.Severity > before[at].Severity {
				appeared = append(appeared, f.Finding)
			}
		}
	}
	return append(appeared, unpaired(after, before)...), unpaired(before, after)
}

// unpaired takes a finding without a call site for one of the others, whose stack was lost.
func unpaired(findings, others []*sitedFinding) (left []Finding) {
	for _, f := range findings {
		if !f.isPaired && (f.CallSite != "" || len(others) == 0 || f.Severity > others[0].Severity) {
			left = append(left, f.Finding)
		}
	}
	return left
}

// compareFindings fills in New, Resolved and Undecided.
func (c *Comparison) compareFindings() {
	before, after := bySubject(c.BeforeRuns), bySubject(c.AfterRuns)
	for s := range before {
		if after[s] == nil {
			after[s] = []*sitedFinding{}
		}
	}
	c.New, c.Resolved, c.Undecided = []Finding{}, []Finding{}, []UndecidedFinding{}
	blindBefore, blindAfter := blindness(c.BeforeRuns, c.After.Scope), blindness(c.AfterRuns, c.Before.Scope)
	file := func(findings []Finding, list *[]Finding, otherSide string, blind func(string) string) {
		for _, f := range findings {
			if why := blind(f.Rule); why != "" {
				c.Undecided = append(c.Undecided, UndecidedFinding{f, list == &c.New, otherSide + " " + why})
			} else {
				*list = append(*list, f)
			}
		}
	}
	for s := range after {
		appeared, gone := changedFindings(before[s], after[s])
		file(appeared, &c.New, "BEFORE", blindBefore)
		file(gone, &c.Resolved, "AFTER", blindAfter)
	}
	order := func(x, y Finding) int {
		return cmp.Or(x.Compare(y), cmp.Compare(x.Message, y.Message), cmp.Compare(x.CallSite, y.CallSite))
	}
	slices.SortFunc(c.New, order)
	slices.SortFunc(c.Resolved, order)
	slices.SortFunc(c.Undecided, func(x, y UndecidedFinding) int { return order(x.Finding, y.Finding) })
}

// blindness returns a function that says why these runs could not have shown
// a finding of a rule that the other side has, or "".
func blindness(runs []*Report, other Scope) func(rule string) string {
	known := map[string]string{}
	return func(rule string) string {
		if _, ok := known[rule]; !ok {
			known[rule] = firstOf(runs, func(r *Report) string {
				switch {
				case ruleIndex(rule) < 0:
					return "may be from a qtrace without that rule"
				case r.WhyFailed() != "":
					return "is of a program that failed"
				case !covers(r.Scope, other):
					return "is narrowed to less than the other report"
				}
				return cmp.Or(whyInconclusive(r), r.firstLack(rule, false))
			})
		}
		return known[rule]
	}
}

// firstOf returns the first text that is not "".
func firstOf(runs []*Report, text func(*Report) string) string {
	for _, r := range runs {
		if found := text(r); found != "" {
			return found
		}
	}
	return ""
}

// remaining returns the findings of the median run, and of the others those on a subject that it lacks.
func (c *Comparison) remaining() []Finding {
	findings, seen := []Finding{}, map[subject]*Report{}
	for i, r := range slices.Concat([]*Report{c.After}, c.AfterRuns) {
		for _, f := range r.Findings {
			s := subject{f.Rule, f.Kind, f.Verb, f.Reason}
			if seen[s] = cmp.Or(seen[s], r); seen[s] == r && (i == 0 || r != c.After) {
				findings = append(findings, f)
			}
		}
	}
	if len(c.AfterRuns) > 1 {
		slices.SortStableFunc(findings, Finding.Compare)
	}
	return findings
}
