package analysis

import (
	"embed"
	"fmt"
	"slices"
	"strings"
)

var rules = Rules()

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
