package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/spf13/pflag"

	"qtrace/analysis"
	"qtrace/cmd/qtrace/internal/top"
	"qtrace/internal/workloads"
	"qtrace/probes"
	"qtrace/trace"
)

func topCommand() command {
	return command{
		name:    "top",
		usage:   "[-p PID | --name NAME | --cgroup PATH | --pod POD | --job JOB] [flags]",
		summary: "Watch processes and their queues, live",
		description: `Shows processes and their queues with fault rates, stall time, pinned memory and
findings. With no selection it follows every process that uses RDMA.

The arrow keys select a process, Enter opens its buffers and findings, Esc goes
back, s sorts by the next column, r reverses, and q quits. To a file or a pipe it
writes a table for each interval.`,
		example: `sudo qtrace top
sudo qtrace top -p 812 --sort stall --interval 5s --duration 1m > top.log`,
		setUp: func(flags *pflag.FlagSet) action {
			var watch watchFlags
			var options top.Options
			watch.declare(flags)
			flags.DurationVar(&options.Interval, "interval", time.Second, "the `TIME` between updates")
			flags.Var(nameValue(&options.Order), "sort", "sort by this `COLUMN`: rate, datapath, stall, faults, pinned, held, registrations, device, findings or name")
			return func(args []string) error {
				if options.Interval < 10*time.Millisecond {
					return usageErrorf("--interval must be at least 10ms, not %s", options.Interval)
				}
				if err := watch.check(flags, args); err != nil {
					return err
				}
				outputs.UseQueues()
				out := outputs.Standard(os.Stdout)
				options.Color = outputOptions(out).Color
				options.Workloads = watch.workloads()
				watch.probe.Delay = min(options.Interval, time.Second) / 4
				view := top.New(watch.scope)
				return watch.run(view.Add, func(ctx context.Context) error { return view.Show(ctx, os.Stdin, out, options) })
			}
		},
	}
}

// watchFlags are those of the commands that show a trace while it runs.
type watchFlags struct {
	target   targetFlags
	scope    analysis.Options
	probe    probeFlags
	duration time.Duration
}

func (f *watchFlags) declare(flags *pflag.FlagSet) {
	f.target.declare(flags)
	flags.DurationVar(&f.duration, "duration", 0, "stop after this `TIME`, such as 10s or 5m")
	declareScope(flags, &f.scope)
	f.probe.declare(flags)
}

func (f *watchFlags) check(flags *pflag.FlagSet, args []string) error {
	if flags.Changed("duration") && f.duration <= 0 {
		return usageErrorf("--duration must be above 0, not %s", f.duration)
	}
	f.target.All = f.target.All || f.target.empty()
	return noArguments(args)
}

func (f *watchFlags) workloads() workloads.Choice {
	return workloads.Choice{Pods: f.target.Pods, Jobs: f.target.Jobs}
}

// run traces while show runs. Whichever ends first ends the other.
func (f *watchFlags) run(add func(trace.Event), show func(context.Context) error) error {
	tracing, stop := interruptible()
	defer stop()
	session, err := startSession(probes.Attach, f.probe.Options, f.target.Target)
	if err != nil {
		return err
	}
	stopAfter(f.duration, stop)
	// The display ends after the trace, so that its last figures are complete.
	showing, traced := context.WithCancel(context.Background())
	failure := make(chan error, 1)
	go func() {
		defer traced()
		failure <- session.Stream(tracing, add)
	}()
	err = show(showing)
	stop()
	return cmp.Or(<-failure, err)
}
