// Package rules has the rules that make findings. Each is one Go file with its
// own state, and one Markdown file that explains it. [report.Rules] lists them.
package rules

import (
	"embed"
	"fmt"
	"slices"
	"strings"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
)

// hooks is what a rule's constructor returns. Any part may be nil.
type hooks struct {
	on ledger.Hooks
	// judge is called for each report, for what follows from the present state.
	// It fires into the draft, and changes nothing else.
	judge func(draft findings.Sink)
}

// A constructor starts a rule for one trace. Its hooks fire into out.
type constructor func(l *ledger.Ledger, out findings.Sink) hooks

var constructors = map[string]constructor{}

// register is called by each rule's file, for its entry in [report.Rules].
func register(name string, start constructor) { constructors[name] = start }

// Start makes every rule listen to l. The function that it returns puts the
// findings so far into a report, and changes no state.
func Start(l *ledger.Ledger, table *findings.Table) (fill func(*report.Report)) {
	all := report.Rules()
	started := make([]hooks, len(all))
	for i, rule := range all {
		started[i] = constructors[rule.Name](l, table.Sink(rule))
		l.Listen(started[i].on)
	}
	return func(r *report.Report) {
		draft := table.Draft()
		for i, rule := range all {
			if judge := started[i].judge; judge != nil {
				judge(draft.Sink(rule))
			}
		}
		draft.Fill(r)
	}
}

//go:embed *.md
var explanations embed.FS

// Explain returns the Markdown file that lies beside a rule's Go file.
func Explain(name string) (string, error) {
	var names []string
	for _, rule := range report.Rules() {
		names = append(names, rule.Name)
	}
	if !slices.Contains(names, name) {
		return "", fmt.Errorf("unknown rule %q; use one of %s", name, strings.Join(names, ", "))
	}
	text, err := explanations.ReadFile(strings.ReplaceAll(name, "-", "_") + ".md")
	return string(text), err
}
