package main

import (
	"cmp"
	"slices"

	"github.com/spf13/pflag"

	"qtrace/cmd/qtrace/internal/saved"
	"qtrace/output"
	"qtrace/report"
)

func diffCommand() command {
	return command{
		name:    "diff",
		usage:   "[flags] BEFORE AFTER",
		summary: "Compare two recordings or JSON reports",
		description: `Leads with what changed most. Shows, by kind and by verb, which faults left the
data path and what that cost; fork time, registration time and pinned memory;
and which findings are new, resolved or remain. It warns when the two runs
cannot be compared fairly. A folder stands for its *.qt files, merged.

Times vary from run to run. With --repeats, each file in the two folders is one
run, and so is each folder in them. That gives medians, intervals and a test of
significance, for which six runs on each side are enough.

--fail-on regression exits 3 if any kind or verb has more data-path faults than
before, and new-finding on a warning or an error that BEFORE did not have. Other
rules and severities are checked on AFTER.`,
		example: `qtrace diff before.json after.json --fail-on regression,new-finding
qtrace diff before.qt after.qt -o diff.html
qtrace diff --repeats before/ after/ --format commit`,
		setUp: func(flags *pflag.FlagSet) action {
			var out outputFlags
			var options saved.Options
			var gate report.Gate
			repeats := flags.Bool("repeats", false, "take the files of each side as repeats of one run, not as ranks of one job")
			out.declare(flags, "text, json, markdown, html or commit")
			declareScope(flags, &options.Scope)
			declareSavedWorkloads(flags, &options.Scope)
			declareDebugDirs(flags, &options.DebugDirs)
			flags.Var(gateValue(&gate, report.ParseComparisonGate), "fail-on",
				"exit 3 on these `RULES`, severities, regression or new-finding, and 4 if the traces cannot tell")
			return func(paths []string) error {
				before, after, found := saved.Sides(paths)
				switch {
				case !found && *repeats:
					return usageErrorf("give two folders, BEFORE and AFTER, or files such as before*.qt after*.qt")
				case len(paths) != 2 && !*repeats:
					return usageErrorf("give two files, BEFORE and AFTER, not %d; a folder stands for the ranks of a job, and --repeats takes several runs", len(paths))
				case !out.format.Compares():
					return usageErrorf("format %s cannot show a comparison; use %s", out.format, out.formats)
				case *repeats:
					before, after = saved.Runs(before), saved.Runs(after)
				}
				return diff(&out, options, gate, before, after)
			}
		},
	}
}

// diff takes a path for each run.
func diff(flags *outputFlags, options saved.Options, gate report.Gate, before, after []string) error {
	paths := slices.Concat(before, after)
	out, err := openForInputs(flags, paths)
	if err != nil {
		return err
	}
	defer func() { _ = out.Close() }()
	runs := make([]*report.Report, len(paths))
	for i, path := range paths {
		if runs[i], err = saved.Load([]string{path}, options); err != nil {
			return err
		}
	}
	if err := cmp.Or(checkWorkloads(runs...), checkDevices(runs...)); err != nil {
		return err
	}
	comparison := report.CompareRepeats(runs[:len(before)], runs[len(before):])
	err = output.WriteComparison(out, flags.format, comparison, outputOptions(out))
	return cmp.Or(finishOutput(out, err), outcomeError(gate.CheckComparison(comparison)))
}
