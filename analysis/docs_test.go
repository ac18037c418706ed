package analysis

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qtrace/analysis/internal/findings"
	"qtrace/internal/layout"
	"qtrace/internal/limits"
)

var update = flag.Bool("update", false, "write the rules of docs/findings.md anew from internal/rules/*.md")

func readDoc(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestManualIsWhatExplainPrints(t *testing.T) {
	const marker = "<!-- The rest is made from analysis/internal/rules/*.md by: go test ./analysis -run Manual -update -->\n"
	manual := readDoc(t, "findings.md")
	introduction, _, _ := strings.Cut(manual, marker)
	want := introduction + marker
	var sections []string
	for _, rule := range Rules() {
		text, err := Explain(rule.Name)
		if err != nil {
			t.Fatal(err)
		}
		contains(t, strings.Join(strings.Fields(text), " "), "## "+rule.Name, "Severity: "+rule.Severity.String(), "**Mechanism.**", "**Silent**", "**Fix.**")
		contains(t, introduction, fmt.Sprintf("| [`%s`](#%[1]s) | %v | %s |", rule.Name, rule.Severity, rule.Summary))
		sections = append(sections, text)
	}
	want += "\n" + strings.Join(append(sections, remedyTable()), "\n")
	if *update {
		if err := os.WriteFile("../docs/findings.md", []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if manual != want {
		t.Errorf("docs/findings.md is stale; see %s", marker)
	}
	_, err := Explain("../rules")
	contains(t, fmt.Sprint(err), "use one of datapath-fault")
}

func TestManualHasWhatEachRuleNeeds(t *testing.T) {
	manual := readDoc(t, "findings.md")
	for _, rule := range Rules() {
		var needs []string
		for _, evidence := range rule.Needs() {
			needs = append(needs, "`"+string(evidence)+"`")
			contains(t, manual, "\n| `"+string(evidence)+"` | ")
		}
		contains(t, manual, fmt.Sprintf("| `%s` | %s |\n", rule.Name, cmp.Or(strings.Join(needs, ", "), "nothing more")))
	}
}

func remedyTable() string {
	var rows []string
	for _, remedy := range findings.Remedies() {
		rows = append(rows, fmt.Sprintf("| `%s` | %s |\n", remedy.ID(), strings.ReplaceAll(remedy.Text(), "|", `\|`)))
	}
	slices.Sort(rows)
	return "## Remedies\n\nA finding's `remedy` is the id of its fix, and does not change between releases. The words do, and\n" +
		"they depend on the provider and its version.\n\n| Remedy | Fix |\n|---|---|\n" + strings.Join(rows, "")
}

func TestRemediesHaveIdsOfTheirOwn(t *testing.T) {
	seen := map[string]bool{}
	for _, remedy := range findings.Remedies() {
		id := string(remedy.ID())
		if seen[id] || seen[remedy.Text()] || !regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`).MatchString(id) || remedy.Text() == "" {
			t.Errorf("the remedy %q is declared twice, or lacks a text or an id of lower-case words: %q", id, remedy.Text())
		}
		seen[id], seen[remedy.Text()] = true, true
	}
}

func TestManualHasEveryFieldAndLimit(t *testing.T) {
	manual := readDoc(t, "json.md")
	var check func(reflect.Type)
	check = func(of reflect.Type) {
		if kind := of.Kind(); kind == reflect.Slice || kind == reflect.Pointer {
			check(of.Elem())
		} else if kind == reflect.Struct && of.PkgPath() == "qtrace/report" {
			for field := range of.Fields() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if name == "-" {
					continue
				}
				if name != "" && !strings.Contains(manual, "`"+name+"`") {
					t.Errorf("docs/json.md lacks the field %s of %s", name, of.Name())
				}
				check(field.Type)
			}
		}
	}
	check(reflect.TypeFor[Report]())
	check(reflect.TypeFor[Comparison]())
	for _, limit := range []int{limits.History, limits.EndedBuffers, limits.EndedProcesses, limits.Samples, limits.Findings, limits.Crashes, limits.Merged} {
		if !strings.Contains(manual, "| "+layout.Count(limit)+" ") {
			t.Errorf("docs/json.md lacks the limit of %d", limit)
		}
	}
}
