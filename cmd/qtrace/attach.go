package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"

	"qtrace/probes"
)

func attachCommand() command {
	return command{
		name:    "attach",
		usage:   "([-p] PID | --name NAME | --cgroup PATH | --pod POD | --job JOB | --all) [flags]",
		summary: "Trace running processes and their descendants",
		description: `Traces running processes and their descendants, present and future, until they
end, the time is up, or Ctrl-C. Queues that exist already are found. The
processes are never stopped or written to.

Every selection but -p keeps finding new processes. A line that starts with
"tracing" goes to standard error once the probes are live.`,
		example: `sudo qtrace attach -p 812 --duration 10s
sudo qtrace attach --cgroup /system.slice/store.service --record store.qt
sudo qtrace attach --pod ml/trainer --duration 1m
sudo qtrace attach -p 812 --snapshots spikes --trigger 2ms,error`,
		setUp: func(flags *pflag.FlagSet) action {
			var target targetFlags
			var live liveFlags
			var probe probeFlags
			var snapshots snapshotFlags
			target.declare(flags)
			duration := flags.Duration("duration", 0, "stop after this `TIME`, such as 10s or 5m")
			live.declare(flags)
			snapshots.declare(flags)
			probe.declare(flags)
			warm := declareWarm(flags)
			return func(args []string) error {
				switch {
				case target.empty():
					return usageErrorf("say what to trace with -p PID, --name, --cgroup, --pod, --job or --all")
				case flags.Changed("duration") && *duration <= 0:
					return usageErrorf("--duration must be above 0, not %s", *duration)
				case len(args) > 0:
					return noArguments(args)
				}
				if err := warm.apply(flags, &probe.Options, &live.scope); err != nil {
					return err
				}
				if err := snapshots.check(flags); err != nil {
					return err
				}
				return attach(&live, &snapshots, probe.Options, target.Target, *duration)
			}
		},
	}
}

func attach(flags *liveFlags, snapshots *snapshotFlags, options probes.Options, target probes.Target, duration time.Duration) error {
	outputs.UseQueues()
	r, err := newReporter(flags, os.Stdout)
	if err != nil {
		return err
	}
	defer r.close()
	ctx, stop := interruptible()
	defer stop()
	r.closedPipe = stop

	options = r.connect(options)
	recorder, err := snapshots.open(flags.scope, &options, nil)
	if err != nil {
		return err
	}
	defer recorder.close()

	session, err := startSession(probes.Attach, options, target)
	if err != nil {
		return err
	}
	what, until := fmt.Sprintf("%d processes", len(session.Processes())), "until Ctrl-C"
	if pids := session.Processes(); len(pids) == 1 {
		what = fmt.Sprintf("process %d", pids[0])
	}
	if duration > 0 {
		until = "for " + duration.String()
	}
	stopAfter(duration, stop)
	say("tracing " + what + " " + until)
	sayIfAbsent(target)
	if err := session.Stream(ctx, recorder.before(r.add)); err != nil {
		return err
	}
	recorder.close()
	return r.finish()
}
