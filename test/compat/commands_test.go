package compat

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"qtrace/internal/need"
)

var (
	flagInHelp    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( [A-Z]+)?(.*(?:\n {8}.*)*)`)
	defaultInHelp = regexp.MustCompile(`\(default\s+([^)]*)\)`)
)

// flagsOf returns a line for each fact that the help gives about a command's flags.
func flagsOf(t *testing.T, command string) (facts []string) {
	for _, match := range flagInHelp.FindAllStringSubmatch(string(output(t, "help", command)), -1) {
		short, flag, value := match[1], command+" "+match[2], match[3]
		if value != "" {
			facts = append(facts, flag+" takes a value")
		} else {
			facts = append(facts, flag+" takes none")
		}
		if short != "" {
			facts = append(facts, flag+" is also "+short)
		}
		if preset := defaultInHelp.FindStringSubmatch(match[4]); preset != nil {
			facts = append(facts, flag+" defaults to "+preset[1])
		}
	}
	return facts
}

func TestFlags(t *testing.T) {
	var facts []string
	for _, command := range regexp.MustCompile(`(?m)^  ([a-z]+)  `).FindAllStringSubmatch(string(output(t, "help")), -1) {
		facts = append(append(facts, command[1]), flagsOf(t, command[1])...)
	}
	checkList(t, "flags.txt", facts)
}

func checkStatuses(t *testing.T, list string) {
	for _, line := range readList(t, list) {
		words := strings.Fields(line)
		if got := qtrace(t, words[1:]...); strconv.Itoa(got.status) != words[0] {
			t.Errorf("qtrace %s: status %d, want %s\n%s", strings.Join(words[1:], " "), got.status, words[0], got.stderr)
		}
	}
}

func TestExitStatuses(t *testing.T) { checkStatuses(t, "statuses.txt") }

func TestExitStatusesOfTraces(t *testing.T) {
	need.Root(t)
	checkStatuses(t, "statuses-as-root.txt")
}
