package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/report"
	"qtrace/trace"
)

// understood returns the flags that a command line sets and its other arguments, or the error.
func understood(line string) string {
	words := strings.Fields(line)
	at := slices.IndexFunc(commands(), func(c command) bool { return c.name == words[0] })
	if at < 0 {
		return unknownCommand(words[0]).Error()
	}
	c := commands()[at]
	flags, _ := c.flags()
	args, err := c.parse(flags, words[1:])
	if err != nil {
		return err.Error()
	}
	var set []string
	flags.Visit(func(flag *pflag.Flag) { set = append(set, flag.Name+"="+flag.Value.String()) })
	return fmt.Sprint(set, args)
}

func TestWhatPeopleType(t *testing.T) {
	for line, want := range map[string]string{
		"run --latency false -- app":     "--latency takes its value after =, as in --latency=false",
		"run --events TRUE ./app":        "--events=true",
		"run --latency yes -- app":       "--latency=true",
		"attach --latency 1 -p 812":      "--latency=true",
		"report --events off a.qt":       "--events=false",
		"run --latency -- false":         "[latency=true] [false]",
		"run --events true":              "[events=true] [true]",
		"run --events yes please":        "[events=true] [yes please]",
		"run app --latency false -pid":   "[] [app --latency false -pid]",
		"run -o on --latency=Off app":    "[output=on latency=false] [app]",
		"run --latency=maybe app":        `--latency: "maybe" is not true or false`,
		"run --no-latency app":           "did you mean --latency=false?",
		"run --record --events -- app":   "--record needs its FILE before --events",
		"run -o -- app":                  "-o needs its FILE before --",
		"run -output x -- app":           "-output needs two hyphens: --output",
		"run –format=json app":           "needs two hyphens: --format",
		"run --Fail_On=STALE_PIN app":    "[fail-on=STALE_PIN] [app]",
		"run --fail-on stale-pen app":    "did you mean stale-pin?",
		"run --formt json app":           "did you mean --format?",
		"run -p 812":                     "which is for attach, ls",
		"run --duration 10 app":          "[duration=10s] [app]",
		"top --interval 2MIN":            "[interval=2m0s] []",
		"top --interval soon":            `--interval: "soon" is not a time`,
		"verify --depth many":            `--depth: "many" is not a whole number`,
		"ls 812":                         "[pid=812] []",
		"attach -p 812 813":              "[pid=813] []",
		"top 0":                          `"0" is not a process id`,
		"serve 9747":                     "a port or a process",
		"ls app":                         "with --name",
		"attach -- app":                  "qtrace run starts a command",
		"top a.qt":                       "qtrace report reads a recording",
		"report --to 2025-06-01 14:03 a": "[to=2025-06-01 14:03] [a]",
		"report --kind ibv_post_send a":  `unknown kind "ibv_post_send"`,
		"report --verb qp a":             `unknown verb "qp"`,
		"report --verb ibv_ a":           `unknown verb "ibv_"`,
		"atach":                          "did you mean qtrace attach?",
		"record":                         "did you mean qtrace run --record FILE?",
		"./app":                          "did you mean qtrace run -- ./app?",
		"job.qt":                         "did you mean qtrace report job.qt?",
		"stale-pin":                      "did you mean qtrace explain stale-pin?",
		"-p 812":                         "the command comes before its flags",
	} {
		if got := understood(line); !strings.Contains(got, want) {
			t.Errorf("qtrace %s: got %s, want %s", line, got, want)
		}
	}
}

func TestNamesOfLibibverbs(t *testing.T) {
	var scope analysis.Options
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	declareScope(flags, &scope)
	if err := flags.Parse([]string{"--kind", "QP,sq, DCA_Pool,wq", "--verb", "IBV_POST_RECV(),ibv_wr_send,ibv_start_poll,post-send"}); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprintf("%v %v", scope.Kinds, scope.Verbs); got != "[sq rq sge dca-pool rwq] [post_recv post_send poll_cq]" {
		t.Error(got)
	}
}

func TestEveryCauseAndReasonIsExplained(t *testing.T) {
	for _, cause := range enumChoices[trace.Cause]() {
		if !slices.ContainsFunc(topicsCalled(strings.ToUpper(cause.word)), func(found topic) bool { return found.group == "cause" }) {
			t.Errorf("explanations/ lacks cause_%s.md", cause.word)
		}
	}
	for _, reason := range enumChoices[trace.Reason]() {
		if !slices.ContainsFunc(topicsCalled(reason.word), func(found topic) bool { return found.group == "reason" }) {
			t.Errorf("explanations/ lacks reason_%s.md", reason.word)
		}
	}
	for _, reason := range enumChoices[trace.ColdReason]() {
		if !slices.ContainsFunc(topicsCalled(reason.word), func(found topic) bool { return found.group == "cold" }) {
			t.Errorf("nothing explains pages that stay cold as %s", reason.word)
		}
	}
	if found := topicsCalled(string(report.RefusalPastEnd)); len(found) != 1 || !strings.Contains(found[0].text, "qtrace explain create-failed") {
		t.Errorf("the reason for a refusal is explained as %q", found)
	}
	for _, topic := range topics() {
		if !strings.HasPrefix(topic.text, "## "+topic.name+"\n") || !strings.Contains(topic.text, "**Fix.**") {
			t.Errorf("the text of the %s %s lacks its title or its fix", topic.group, topic.name)
		}
	}
}
