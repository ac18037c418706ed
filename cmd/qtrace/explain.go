package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/report"
)

func explainCommand() command {
	return command{
		name:    "explain",
		usage:   "[RULE...]",
		summary: "Explain a finding, and how to fix it",
		description: `Prints the mechanism behind a rule, when it stays silent, and the fix. With no
rule it lists them all. The text is that of docs/findings.md.`,
		example: `qtrace explain
qtrace explain stale-pin`,
		setUp: func(*pflag.FlagSet) action { return explain },
	}
}

// unmarked takes out what only a Markdown viewer needs.
var unmarked = strings.NewReplacer("## ", "", "**", "", "`", "")

func explain(rules []string) error {
	texts := make([]string, len(rules))
	for i, rule := range rules {
		text, err := analysis.Explain(rule)
		if err != nil {
			return usageErrorf("%w", err)
		}
		texts[i] = unmarked.Replace(text)
	}
	if len(rules) == 0 {
		texts = []string{ruleTable()}
	}
	_, err := fmt.Print(strings.Join(texts, "\n"))
	return err
}

func ruleTable() string {
	var table strings.Builder
	for _, rule := range report.Rules() {
		fmt.Fprintf(&table, "%-17s %-8v %s\n", rule.Name, rule.Severity, rule.Summary)
	}
	return table.String()
}
