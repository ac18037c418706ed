package main

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"qtrace/cmd/qtrace/internal/verify"
	"qtrace/internal/layout"
	"qtrace/output"
	"qtrace/report"
	"qtrace/trace"
)

var (
	//go:embed completion/qtrace.bash
	bashCompletion string
	//go:embed completion/qtrace.zsh
	zshCompletion string
)

func completionCommand() command {
	return command{
		name:    "completion",
		usage:   "SHELL",
		summary: "Print the completion script for bash or zsh",
		description: `Prints the script that lets bash or zsh complete qtrace's commands, flags and
values. The .deb and the .rpm install both.`,
		example: "source <(qtrace completion bash)",
		setUp: func(flags *pflag.FlagSet) action {
			next := flags.Bool("next", false, "tell the script how the last of the arguments may go on")
			flags.Lookup("next").Hidden = true
			return func(args []string) error {
				text, ok := map[string]string{"bash": bashCompletion, "zsh": zshCompletion}[strings.ToLower(strings.Join(args, " "))]
				if *next && len(args) > 0 {
					text = complete(args[:len(args)-1], args[len(args)-1]).String()
				} else if !ok {
					return usageErrorf("name one shell: bash or zsh")
				}
				_, err := os.Stdout.WriteString(text)
				return err
			}
		},
	}
}

// completionKind says who finds the choices: qtrace, or the shell.
type completionKind string

const (
	completeWords   completionKind = "words"
	completeFiles   completionKind = "files"
	completeFolders completionKind = "folders"
	completeUsers   completionKind = "users"
	completeCommand completionKind = "command"
)

type choice struct{ word, meaning string }

// completion is an answer to the scripts.
type completion struct {
	kind completionKind
	// kept is the start of the word that stays, such as "--kind=sq,". For a
	// command it is the number of qtrace's arguments that come before it.
	kept    string
	choices []choice
}

func (c completion) String() string {
	lines := []string{string(c.kind) + " " + c.kept}
	for _, choice := range c.choices {
		lines = append(lines, strings.TrimSuffix(choice.word+"\t"+choice.meaning, "\t"))
	}
	return strings.Join(lines, "\n") + "\n"
}

// offer returns the choices that go on from a word, of which kept is the start.
func offer(word, kept string, choices []choice) completion {
	return completion{completeWords, kept, slices.DeleteFunc(choices, func(c choice) bool { return !strings.HasPrefix(kept+c.word, word) })}
}

// complete says how a word may go on, after the arguments before it.
func complete(before []string, word string) completion {
	if len(before) == 0 || len(before) == 1 && before[0] == "help" {
		var choices []choice
		for _, c := range commands() {
			if !c.hidden {
				choices = append(choices, choice{c.name, c.summary})
			}
		}
		return offer(word, "", append(choices, choice{"help", "Show the flags and examples of a command"}))
	}
	for _, c := range commands() {
		if c.name == before[0] {
			return c.complete(before[1:], word)
		}
	}
	return offer(word, "", nil)
}

func (c command) complete(before []string, word string) completion {
	flags, _ := c.flags()
	runs, flagsEnded := c.runs(), false
	for i := 0; i < len(before); i++ {
		switch flag := lookUpFlag(flags, before[i]); {
		case !flagsEnded && before[i] == "--":
			flagsEnded = true
		case runs && (flagsEnded || !strings.HasPrefix(before[i], "-")):
			return completion{kind: completeCommand, kept: strconv.Itoa(i + 1)}
		case !flagsEnded && flag != nil && flag.NoOptDefVal == "":
			if i++; i == len(before) {
				return c.completeValue(flag, word, "")
			}
		}
	}
	switch name, _, hasValue := strings.Cut(word, "="); {
	case flagsEnded || !strings.HasPrefix(word, "-"):
	case hasValue && lookUpFlag(flags, name) != nil:
		return c.completeValue(lookUpFlag(flags, name), word, name+"=")
	default:
		return offer(word, "", flagChoices(flags))
	}

	switch {
	case runs:
		return completion{kind: completeCommand, kept: strconv.Itoa(len(before) + 1)}
	case strings.Contains(c.usage, "FILE"), strings.Contains(c.usage, "BEFORE"):
		return completion{kind: completeFiles}
	case strings.Contains(c.usage, "SCENARIO"):
		return offer(word, "", plainChoices(verify.Names()...))
	case strings.Contains(c.usage, "RULE"):
		others := topicNames()[len(report.Rules()):]
		return offer(word, "", append(ruleChoices(), plainChoices(others...)...))
	case c.usage == "SHELL":
		return offer(word, "", plainChoices("bash", "zsh"))
	}
	return offer(word, "", flagChoices(flags))
}

func lookUpFlag(flags *pflag.FlagSet, word string) *pflag.Flag {
	if name, ok := strings.CutPrefix(word, "--"); ok {
		return flags.Lookup(name)
	}
	if len(word) == 2 && word[0] == '-' {
		return flags.ShorthandLookup(word[1:])
	}
	return nil
}

// completeValue goes by the name that the flag's help gives to its value.
func (c command) completeValue(flag *pflag.Flag, word, kept string) completion {
	placeholder, usage := pflag.UnquoteUsage(flag)
	var choices []choice
	switch placeholder {
	case "FILE":
		return completion{kind: completeFiles, kept: kept}
	case "DIR":
		return completion{kind: completeFolders, kept: kept}
	case "USER":
		return completion{kind: completeUsers, kept: kept}
	case "PID":
		return offer(word, kept, processChoices())
	case "POD":
		return offer(word, kept, podChoices(word))
	case "JOB":
		return offer(word, kept, jobChoices())
	case "KINDS":
		choices = append(enumChoices[trace.Kind](), choice{word: "qp"})
	case "VERBS":
		choices = enumChoices[trace.Verb]()
	case "TYPES":
		choices = plainChoices(output.EventTypes()...)
	case "RULES":
		choices = slices.Concat(ruleChoices(), enumChoices[report.Severity](), plainChoices("regression", "new-finding"))
	default:
		if _, list, ok := strings.Cut(usage, ": "); ok {
			choices = plainChoices(strings.Fields(strings.ReplaceAll(list, ",", ""))...)
		} else if flag.Value.Type() == "bool" {
			choices = plainChoices("true", "false")
		}
	}
	if comma := strings.LastIndex(word, ","); comma >= 0 && strings.HasSuffix(placeholder, "S") {
		kept = word[:comma+1]
	}
	return offer(word, kept, slices.DeleteFunc(choices, func(choice choice) bool {
		flags, _ := c.flags()
		return choice.word == "or" || flags.Set(flag.Name, choice.word) != nil
	}))
}

func plainChoices(words ...string) (choices []choice) {
	for _, word := range words {
		choices = append(choices, choice{word: word})
	}
	return choices
}

func flagChoices(flags *pflag.FlagSet) (choices []choice) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if _, usage := pflag.UnquoteUsage(flag); !flag.Hidden {
			choices = append(choices, choice{"--" + flag.Name, usage})
		}
	})
	return choices
}

func ruleChoices() (choices []choice) {
	for _, rule := range report.Rules() {
		choices = append(choices, choice{rule.Name, rule.Summary})
	}
	return choices
}

// enumChoices lists the names of a type, which prints a value past its last as a number.
func enumChoices[T interface {
	~uint8
	fmt.Stringer
}]() (choices []choice) {
	for value := T(0); value.String() != strconv.Itoa(int(value)); value++ {
		if value.String() != "" {
			choices = append(choices, choice{word: value.String()})
		}
	}
	return choices
}

func processChoices() (choices []choice) {
	paths, _ := filepath.Glob("/proc/[1-9]*/comm") // the pattern is sound
	for _, path := range paths {
		if name, err := os.ReadFile(path); err == nil {
			choices = append(choices, choice{filepath.Base(filepath.Dir(path)), layout.Printable(strings.TrimSpace(string(name)))})
		}
	}
	return choices
}
