package main

import (
	"cmp"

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
		description: `Shows, by kind and by verb, which faults left the data path, what that cost at
set-up and in resident memory, and what remains. It warns when the two runs
cannot be compared fairly. A folder stands for its *.qt files, merged.

--fail-on regression exits 3 if any kind or verb has more data-path faults than
before. Other rules and severities are checked on AFTER.`,
		example: `qtrace diff before.json after.json --fail-on regression
qtrace diff before.qt after.qt --format html -o diff.html`,
		setUp: func(flags *pflag.FlagSet) action {
			var out outputFlags
			var options saved.Options
			var gate report.Gate
			out.declare(flags, "text, json, markdown or html")
			declareScope(flags, &options.Scope)
			declareDebugDirs(flags, &options.DebugDirs)
			flags.Var(gateValue(&gate, report.ParseComparisonGate), "fail-on",
				"exit 3 on these `RULES`, severities or \"regression\", and 4 if the traces cannot tell")
			return func(paths []string) error {
				switch {
				case len(paths) != 2:
					return usageErrorf("give two files, BEFORE and AFTER, not %d", len(paths))
				case !out.format.Compares():
					return usageErrorf("format %s cannot show a comparison; use text, json, markdown or html", out.format)
				}
				return diff(&out, options, gate, paths)
			}
		},
	}
}

func diff(flags *outputFlags, options saved.Options, gate report.Gate, paths []string) error {
	out, err := openForInputs(flags, paths)
	if err != nil {
		return err
	}
	defer func() { _ = out.Close() }()
	before, err := saved.Load(paths[:1], options)
	if err != nil {
		return err
	}
	after, err := saved.Load(paths[1:], options)
	if err != nil {
		return err
	}
	comparison := report.Compare(before, after)
	err = output.WriteComparison(out, flags.format, comparison, outputOptions(out))
	return cmp.Or(finishOutput(out, err), outcomeError(gate.CheckComparison(comparison)))
}
