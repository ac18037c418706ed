package main

import (
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/internal/coldreason"
	"qtrace/internal/layout"
	"qtrace/internal/spelling"
	"qtrace/report"
)

func explainCommand() command {
	return command{
		name:    "explain",
		usage:   "[RULE | CAUSE | REASON]...",
		summary: "Explain a finding, and how to fix it",
		description: `Prints the mechanism behind a rule, when it stays silent, and the fix. The text
is that of docs/findings.md. It also explains the cause of a fault and the
reason for a delay, a refusal or a page that stays cold. With no name it lists
them all.`,
		example: `qtrace explain
qtrace explain stale-pin write-protect`,
		setUp: func(*pflag.FlagSet) action { return explain },
	}
}

// explanations has a file GROUP_NAME.md for each topic that is no rule.
//
//go:embed explanations/*.md
var explanations embed.FS

// A topic is something that explain has a text on. Two groups may share a name.
type topic struct{ group, name, text string }

func topics() (all []topic) {
	for _, rule := range report.Rules() {
		text, _ := analysis.Explain(rule.Name) // it is a rule
		all = append(all, topic{"rule", rule.Name, text})
	}
	files, _ := fs.ReadDir(explanations, "explanations") // it is embedded
	for _, file := range files {
		text, _ := explanations.ReadFile("explanations/" + file.Name())
		group, name, _ := strings.Cut(strings.TrimSuffix(file.Name(), ".md"), "_")
		all = append(all, topic{group, name, string(text)})
	}
	for _, rule := range all[:len(report.Rules())] {
		all = append(all, reasonsIn(rule)...)
	}
	for _, reason := range slices.Sorted(maps.Keys(coldreason.Meaning)) {
		summary := strings.Join(layout.Wrap("A reason why warming leaves pages cold: "+coldreason.Meaning[reason]+".", 80), "\n")
		text := fmt.Sprintf("## %s\n\n%s\n\n**Fix.** Remove the cause and warm again, or have the program write to the pages itself.\n", reason, summary)
		all = append(all, topic{"cold", reason.String(), text})
	}
	return all
}

var reasonRow = regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\| (.*) \\|$")

// reasonsIn makes a topic of each row in a rule's table of reasons, if it has one.
func reasonsIn(rule topic) (reasons []topic) {
	_, table, _ := strings.Cut(rule.text, "| Reason |")
	table, _, _ = strings.Cut(table, "\n\n")
	for _, row := range reasonRow.FindAllStringSubmatch(table, -1) {
		summary := strings.Join(layout.Wrap(unmarked.Replace("A reason of "+rule.name+". "+row[2]+"."), 80), "\n")
		text := fmt.Sprintf("## %s\n\n%s\n\n**Fix.** The finding gives it. See also `qtrace explain %s`.\n", row[1], summary, rule.name)
		reasons = append(reasons, topic{"refusal", row[1], text})
	}
	return reasons
}

func topicNames() (names []string) {
	for _, t := range topics() {
		if !slices.Contains(names, t.name) {
			names = append(names, t.name)
		}
	}
	return names
}

// topicsCalled ignores the punctuation that is copied from a report with a name.
func topicsCalled(word string) []topic {
	name := spelling.Fold(strings.Trim(word, ":,.`\"'"))
	return slices.DeleteFunc(topics(), func(t topic) bool { return t.name != name })
}

// unmarked takes out what only a Markdown viewer needs.
var unmarked = strings.NewReplacer("## ", "", "**", "", "`", "")

func explain(words []string) error {
	if phrase := strings.Join(words, " "); len(topicsCalled(phrase)) > 0 {
		words = []string{phrase}
	}
	var texts []string
	for _, word := range words {
		found := topicsCalled(word)
		if len(found) == 0 {
			return usageErrorf("%w", spelling.Unknown("rule, cause or reason", word, topicNames()))
		}
		for _, t := range found {
			texts = append(texts, unmarked.Replace(t.text))
		}
	}
	if len(words) == 0 {
		texts = []string{ruleTable(), topicList("cause", "Causes of a fault") + topicList("reason", "Reasons for a delay") +
			topicList("refusal", "Reasons for a refusal") + topicList("cold", "Pages that stay cold")}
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

func topicList(group, title string) string {
	var names []string
	for _, t := range topics() {
		if t.group == group {
			names = append(names, t.name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return strings.Join(layout.Hang(title, layout.Plain, strings.Join(names, " "), 23, 100, false), "\n") + "\n"
}
