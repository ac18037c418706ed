package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"qtrace/cmd/qtrace/internal/verify"
	"qtrace/internal/spelling"
	"qtrace/output"
	"qtrace/report"
)

func verifyCommand() command {
	return command{
		name:    "verify",
		usage:   "[flags] [SCENARIO...]",
		summary: "Prove on this host what each way of allocating a queue does",
		description: `Runs small programs that allocate queues with qtrace's alloc library and post to
them, and sets each fault beside its fix. Counts come from the real probes, and
times from a second pass without them. It needs no RDMA device, and does not
test the installed provider. With no scenario named, it runs them all.

It exits 3 if a count differs from getrusage's or from what the scenario
expects, and 4 if none does but the trace is incomplete. A scenario that this
host cannot run is skipped.`,
		example: `sudo qtrace verify lazy populate
sudo qtrace verify --depth 1024 --entry-size 128 --format json wrid
qtrace verify --list`,
		setUp: func(flags *pflag.FlagSet) action {
			var options verify.Options
			var out outputFlags
			var probe probeFlags
			list := flags.Bool("list", false, "list the scenarios")
			flags.IntVar(&options.Depth, "depth", 8192, "give each ring `N` entries")
			flags.IntVar(&options.EntryBytes, "entry-size", 64, "the `BYTES` in an entry: a power of two from 16 to 4096")
			out.declare(flags, "text or json")
			probe.declare(flags)
			request := flags.String("child", "", "run the `REQUEST` of another qtrace verify")
			flags.Lookup("child").Hidden = true
			return func(args []string) error {
				if flags.Changed("child") {
					return verify.Child(*request, os.Stdout)
				}
				for _, name := range args {
					if at := spelling.Index(verify.Names(), name); at >= 0 {
						name = verify.Names()[at]
					}
					options.Scenarios = append(options.Scenarios, name)
				}
				options.Probes = probe.Options
				return runVerify(options, out, *list)
			}
		},
	}
}

func runVerify(options verify.Options, flags outputFlags, list bool) error {
	if err := options.Check(); err != nil {
		return usageErrorf("%w", err)
	}
	if flags.format != output.Text && (flags.format != output.JSON || list) {
		return usageErrorf("verify writes text or json, and --list only text")
	}
	outputs.UseQueues()
	out, err := flags.open(os.Stdout)
	if err != nil {
		return err
	}
	defer func() { _ = out.Close() }() // only where an error is already on its way
	color := outputOptions(out).Color
	if list {
		return errors.Join(verify.WriteList(out, color), out.Close())
	}

	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find qtrace's own file, to run the scenarios: %w", err)
	}
	options.Self = []string{self, "verify", "--child"}
	ctx, stop := interruptible()
	defer stop()
	result, err := verify.Run(ctx, options)
	if err != nil {
		return err
	}
	if flags.format == output.JSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(result)
	} else {
		err = result.WriteText(out, color)
	}
	if err := errors.Join(unlessClosedPipe(err), out.Close()); err != nil {
		return err
	}
	switch result.Verdict() {
	case report.Failed:
		return exitError{statusFailed, errors.New("verify: a check failed")}
	case report.Inconclusive:
		return exitError{statusInconclusive, errors.New("verify: the trace is incomplete")}
	}
	return nil
}
