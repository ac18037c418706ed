package main

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/internal/spelling"
)

// otherToolsCommands are what perf, git and rdma call the same things.
var otherToolsCommands = map[string]string{
	"record": "run --record FILE", "stat": "run", "trace": "run", "exec": "run", "script": "report --events",
	"list": "ls", "show": "ls", "compare": "diff", "check": "doctor", "watch": "top", "-v": "version",
}

// unknownCommand is the error for a first argument that names no command.
func unknownCommand(word string) error {
	var names []string
	for _, c := range commands() {
		if !c.hidden {
			names = append(names, c.name)
		}
	}
	meant := spelling.Closest(append(names, "help"), strings.TrimLeft(word, "-"))
	_, notProgram := exec.LookPath(word)
	switch other := otherToolsCommands[strings.ToLower(word)]; {
	case other != "":
		meant = []string{other}
	case len(meant) > 0:
	case strings.HasPrefix(word, "-"):
		return usageErrorf("unknown command %q; the command comes before its flags, as in qtrace attach -p 812", word)
	case len(topicsCalled(word)) > 0:
		meant = []string{"explain " + word}
	case slices.Contains([]string{".qt", ".json"}, filepath.Ext(word)):
		meant = []string{"report " + word}
	case word != "" && strings.Trim(word, "0123456789") == "":
		meant = []string{"attach " + word}
	case notProgram == nil || strings.Contains(word, "/"):
		meant = []string{"run -- " + word}
	}
	for i := range meant {
		meant[i] = "qtrace " + meant[i]
	}
	return usageErrorf("unknown command %q%s", word, spelling.Suggest(meant...))
}

// flagHint goes on from the error about an unknown flag, whose name may be one letter.
func flagHint(flags *pflag.FlagSet, name string) string {
	if rest, ok := strings.CutPrefix(spelling.Fold(name), "no-"); ok && flags.Lookup(rest) != nil && flags.Lookup(rest).NoOptDefVal != "" {
		return spelling.Suggest("--" + rest + "=false")
	}
	var takers []string
	for _, c := range commands() {
		if theirs, _ := c.flags(); !c.hidden && (theirs.Lookup(name) != nil || lookUpFlag(theirs, "-"+name) != nil) {
			takers = append(takers, c.name)
		}
	}
	if len(takers) > 0 {
		return ", which is for " + strings.Join(takers, ", ")
	}
	var names []string
	for _, flag := range flagChoices(flags) {
		names = append(names, strings.TrimPrefix(flag.word, "--"))
	}
	meant := spelling.Closest(append(names, "help"), name)
	for i := range meant {
		meant[i] = "--" + meant[i]
	}
	return spelling.Suggest(meant...)
}
