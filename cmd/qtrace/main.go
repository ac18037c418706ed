// Qtrace ties page faults and madvise calls to named RDMA queue buffers.
package main

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/pflag"

	"qtrace/internal/spelling"
)

// command is one word after qtrace. Its help, manual page and completions all come from here.
type command struct {
	name        string
	usage       string // what follows the name
	summary     string // one line
	description string // paragraphs, wrapped at 80 columns
	example     string // lines of shell
	// setUp declares the flags, and returns what to do once they are parsed.
	setUp func(*pflag.FlagSet) action
	// failure is the exit status of an error, where that is not statusError.
	failure status
	hidden  bool
}

// action takes the arguments that are not flags.
type action func(args []string) error

func commands() []command {
	return []command{
		runCommand(), attachCommand(), lsCommand(), warmCommand(), verifyCommand(),
		reportCommand(), diffCommand(), topCommand(), serveCommand(),
		explainCommand(), doctorCommand(), completionCommand(), manualCommand(), versionCommand(),
	}
}

func main() {
	// With a handler, a write to a closed pipe fails instead of killing the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	status := dispatch(os.Args[1:])
	_ = outputs.Standard(os.Stderr).Flush() // there is nowhere to report this error
	os.Exit(int(status))
}

func dispatch(args []string) status {
	switch {
	case len(args) == 0:
		writeOverview(os.Stderr)
		return statusUsage
	case spelling.Fold(args[0]) == "--version":
		args = []string{"version"}
	case slices.Contains([]string{"help", "-h", "-help", "--help"}, spelling.Fold(args[0])):
		if len(args) == 1 {
			writeOverview(os.Stdout)
			return statusOK
		}
		args = []string{args[1], "--help"}
	}
	for _, c := range commands() {
		if c.name == spelling.Fold(args[0]) {
			return c.exitStatus(c.execute(args[1:]))
		}
	}
	return command{}.exitStatus(unknownCommand(args[0]))
}

// flags returns the command's flags, and the action that reads them.
func (c command) flags() (*pflag.FlagSet, action) {
	flags := pflag.NewFlagSet(c.name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	flags.SetNormalizeFunc(foldFlagName)
	return flags, c.setUp(flags)
}

func (c command) execute(args []string) error {
	flags, act := c.flags()
	args, err := c.parse(flags, args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		c.writeHelp(os.Stdout, flags)
		return nil
	case err != nil:
		return usageErrorf("%w", err)
	}
	return act(args)
}
