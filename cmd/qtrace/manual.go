package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"qtrace/report"
)

func manualCommand() command {
	return command{
		name:        "manual",
		summary:     "Print the manual page",
		description: "Prints the manual page, as roff. The .deb and the .rpm install it as qtrace(1).",
		example:     "qtrace manual | man -l -",
		setUp: func(*pflag.FlagSet) action {
			return func(args []string) error {
				if err := noArguments(args); err != nil {
					return err
				}
				date := time.Now()
				// A reproducible build fixes the date.
				if seconds, err := strconv.ParseInt(os.Getenv("SOURCE_DATE_EPOCH"), 10, 64); err == nil {
					date = time.Unix(seconds, 0)
				}
				_, err := os.Stdout.WriteString(manual(date))
				return err
			}
		},
	}
}

const introduction = `qtrace shows which RDMA queue of a program took a page fault, in which verb, why
and for how long. It tells whether a fix removed those faults, and whether the
program's memory is safe across fork, madvise and munmap. The program is not
changed, stopped or restarted.

Tracing needs a kernel with BTF, and root or the capabilities that qtrace doctor
names. A report says so whenever an event was lost or a device could not be seen
into, and then no gate passes.`

var statusMeanings = []struct {
	status  status
	meaning string
}{
	{statusOK, "All is well."},
	{statusError, "An error."},
	{statusUsage, "The command line is wrong."},
	{statusFailed, "A gate or a check failed. This wins over 4."},
	{statusInconclusive, "A gate found nothing, but the program failed, or the trace is incomplete or could not have shown it."},
	{statusRunError, "In run, an error of qtrace's own."},
	{statusCannotRun, "In run, the command could not be run."},
	{statusNotFound, "In run, the command was not found."},
}

func manual(date time.Time) string {
	var page roff
	release, _, _ := strings.Cut(version(), " ")
	fmt.Fprintf(&page, ".TH QTRACE 1 %s \"qtrace %s\"\n.nr HY 0\n.nh\n.ad l\n", date.UTC().Format(time.DateOnly), release)
	page.macro("SH", "NAME")
	page.text("qtrace - " + tagline)

	shown := slices.DeleteFunc(commands(), func(c command) bool { return c.hidden })
	page.macro("SH", "SYNOPSIS")
	for _, c := range shown {
		page.macro("SY", "qtrace "+c.name)
		page.text(c.usage)
	}
	page.macro("YS")
	page.macro("SH", "DESCRIPTION")
	page.text(introduction)

	page.macro("SH", "COMMANDS")
	for _, c := range shown {
		page.command(c)
	}
	page.macro("SH", "FINDINGS")
	page.text("These are the rules that --fail-on takes. qtrace explain RULE says more of each.")
	for _, rule := range report.Rules() {
		page.item(rule.Name, " ("+rule.Severity.String()+")", rule.Summary)
	}
	page.macro("SH", "EXIT STATUS")
	page.text("If the command of run fails, its status is qtrace's: 128 plus the signal, if one killed it.")
	for _, s := range statusMeanings {
		page.item(strconv.Itoa(int(s.status)), "", s.meaning)
	}
	page.macro("SH", "ENVIRONMENT")
	page.item("NO_COLOR", "", "Unless empty, turns colour off.")
	page.macro("SH", "FILES")
	page.item("/etc/default/qtrace", "", "May set QTRACE_ARGS, the flags with which qtrace.service runs qtrace serve.")
	page.item("/usr/share/doc/qtrace", "", "The full manual, and alert rules for Prometheus.")
	page.macro("SH", "SEE ALSO")
	page.text("perf-stat(1), madvise(2), ibv_fork_init(3), rdma-resource(8)")
	return page.String()
}

// roff is a page in the macros of man(7).
type roff struct{ strings.Builder }

// A bare - or ' would be typeset as something that a shell does not take.
var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`)

func (r *roff) macro(name string, args ...string) {
	r.WriteString("." + name)
	for _, arg := range args {
		r.WriteString(` "` + roffEscapes.Replace(arg) + `"`)
	}
	r.WriteString("\n")
}

// text takes an empty line for the end of a paragraph.
func (r *roff) text(text string) {
	for line := range strings.Lines(strings.TrimSpace(text)) {
		switch line = roffEscapes.Replace(strings.TrimSuffix(line, "\n")); {
		case line == "":
			r.macro("PP")
		case line[0] == '.':
			r.WriteString(`\&` + line + "\n")
		default:
			r.WriteString(line + "\n")
		}
	}
}

func (r *roff) item(bold, italic, text string) {
	r.macro("TP")
	r.macro("BI", bold, italic)
	r.text(text)
}

func (r *roff) command(c command) {
	r.macro("SS", strings.TrimSpace("qtrace "+c.name+" "+c.usage))
	r.text(c.description)
	flags, _ := c.flags()
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		names := "--" + flag.Name
		if flag.Shorthand != "" {
			names = "-" + flag.Shorthand + ", " + names
		}
		placeholder, usage := pflag.UnquoteUsage(flag)
		if flag.NoOptDefVal != "" {
			placeholder = ""
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		r.item(names, strings.TrimRight(" "+placeholder, " "), usage)
	})
	r.macro("PP")
	r.text("Example:")
	r.macro("RS")
	r.macro("EX")
	r.text(c.example)
	r.macro("EE")
	r.macro("RE")
}
