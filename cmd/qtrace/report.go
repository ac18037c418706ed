package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"

	"qtrace/cmd/qtrace/internal/outfile"
	"qtrace/cmd/qtrace/internal/saved"
	"qtrace/output"
	"qtrace/report"
)

func reportCommand() command {
	return command{
		name:    "report",
		usage:   "[flags] FILE...",
		summary: "Report on recordings, merged",
		description: `Reports on recordings exactly as the live trace did, in any format, on any
machine and without root. Several files are merged, and the ranks that stand out
are named. A folder stands for its *.qt files, and - for standard input.

A saved JSON report opens too, for the formats text, json, markdown and html.`,
		example: `qtrace report app.qt --format html -o app.html
qtrace report app.qt -p 812 --from 14:03:07 --to 14:03:09 --events
qtrace report node.qt --pod ml/trainer
qtrace report job.*.qt --fail-on datapath-fault`,
		setUp: func(flags *pflag.FlagSet) action {
			var shared reportFlags
			var options saved.Options
			shared.declare(flags)
			shared.declareLong(flags)
			flags.VarP(pidsValue(&shared.scope.PIDs), "pid", "p", "only the process `PID`; may be repeated")
			declareSavedWorkloads(flags, &shared.scope)
			flags.Var(nameValue(&options.From), "from", "only from this `TIME` on: since the start (1.5s) or of day (14:03:07)")
			flags.Var(nameValue(&options.To), "to", "only up to this `TIME`")
			declareDebugDirs(flags, &options.DebugDirs)
			return func(paths []string) error {
				if len(paths) == 0 {
					return usageErrorf("give a recording, made with --record FILE")
				}
				return replay(&shared, options, paths)
			}
		},
	}
}

func replay(flags *reportFlags, options saved.Options, paths []string) error {
	out, err := openForInputs(&flags.outputFlags, paths)
	if err != nil {
		return err
	}
	defer func() { _ = out.Close() }()
	var streams []*output.EventWriter
	if flags.format.NeedsEvents() {
		streams = append(streams, newEventWriter(out, flags.format, flags.filter))
	}
	if flags.printsEvents() {
		streams = append(streams, newEventWriter(flags.eventLines(os.Stdout, out, nil), output.Text, flags.filter))
		options.Needs = "--events"
	}
	if !flags.format.Compares() {
		options.Needs = "--format " + flags.format.String()
	}
	options.Scope = flags.scope
	options.Scope.Observer = output.Observer(streams...)

	replayPace.keep()
	r, err := saved.Load(paths, options)
	if err != nil {
		return err
	}
	if err := checkScope(r); err != nil {
		return err
	}
	for _, stream := range streams {
		err = cmp.Or(err, unlessClosedPipe(stream.Close()))
	}
	if !flags.format.NeedsEvents() {
		err = cmp.Or(err, unlessClosedPipe(output.WriteReport(out, flags.format, r, flags.options(out))))
	}
	return cmp.Or(finishOutput(out, err), outcomeError(flags.gate.Check(r)))
}

// openForInputs opens the output of a command that reads files, which it must not replace.
func openForInputs(flags *outputFlags, inputs []string) (*outfile.File, error) {
	out, err := flags.open(os.Stdout)
	if err != nil {
		return nil, err
	}
	if err := flags.check(out, saved.Files(inputs)); err != nil {
		return nil, cmp.Or(err, out.Close())
	}
	return out, nil
}

// finishOutput closes out after a write that returned err.
func finishOutput(out *outfile.File, err error) error {
	if err == nil {
		_, err = out.Write(nil) // an empty result still replaces the file
	}
	if err = cmp.Or(unlessClosedPipe(err), out.Close()); err != nil {
		return fmt.Errorf("write the report: %w", err)
	}
	return nil
}

// checkScope refuses a filter that leaves nothing, since that would read as "no faults".
func checkScope(r *report.Report) error {
	switch scope := r.Scope; {
	case scope.From > 0 && r.Duration == 0:
		return errors.New("--from is past the end of the recording")
	case scope.To == time.Nanosecond && len(r.Ranks) == 0:
		return fmt.Errorf("--to is not after the start of the recording, %s", r.Start.Format("2006-01-02 15:04:05.000 -0700"))
	case len(scope.PIDs) > 0 && len(r.Processes) == 0:
		return fmt.Errorf("no recorded process has the id %d; --format json without -p lists them", scope.PIDs[0])
	}
	return cmp.Or(checkWorkloads(r), checkDevices(r))
}
