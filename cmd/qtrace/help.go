package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
)

const tagline = "ties page faults and madvise calls to named RDMA queue buffers"

// boolValues is what pflag puts after each switch.
const boolValues = "[=true|false]"

func writeOverview(w io.Writer) {
	var text strings.Builder
	fmt.Fprintf(&text, "qtrace %s.\n\nUsage: qtrace COMMAND [flags]\n\nCommands:\n", tagline)
	for _, c := range commands() {
		if !c.hidden {
			fmt.Fprintf(&text, "  %-11s %s\n", c.name, c.summary)
		}
	}
	text.WriteString("\nExample:\n  sudo qtrace run --fail-on datapath-fault -- ./app\n")
	text.WriteString("\nqtrace help COMMAND has the flags and more examples.\n")
	_, _ = io.WriteString(w, text.String()) // there is nowhere to report this error
}

func (c command) writeHelp(w io.Writer, flags *pflag.FlagSet) {
	var text strings.Builder
	fmt.Fprintf(&text, "Usage: %s\n\n%s\n", strings.TrimSpace("qtrace "+c.name+" "+c.usage), strings.TrimSpace(c.description))
	if flags.HasAvailableFlags() {
		fmt.Fprintf(&text, "\nFlags:\n%s", strings.ReplaceAll(flags.FlagUsagesWrapped(100), boolValues, strings.Repeat(" ", len(boolValues))))
	}
	text.WriteString("\nExample:\n")
	for line := range strings.SplitSeq(strings.TrimSpace(c.example), "\n") {
		fmt.Fprintf(&text, "  %s\n", line)
	}
	_, _ = io.WriteString(w, text.String()) // there is nowhere to report this error
}
