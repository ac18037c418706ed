package main

import (
	"os"

	"github.com/spf13/pflag"

	"qtrace/probes"
)

func lsCommand() command {
	return command{
		name:    "ls",
		usage:   "[PID...] [flags]",
		summary: "List the buffers of one process or of all, now",
		description: `Lists the queues and registrations that exist now, and predicts which will fault
on first use. With no selection it lists every process that uses RDMA. It
attaches no hook and costs the processes nothing.`,
		example: `sudo qtrace ls
sudo qtrace ls --job 4711
sudo qtrace ls 812 --fail-on cold-buffer`,
		setUp: func(flags *pflag.FlagSet) action {
			var target targetFlags
			var live liveFlags
			var probe probeFlags
			target.declare(flags)
			live.declare(flags)
			live.declareLong(flags)
			probe.declareTypes(flags)
			return func(args []string) error {
				if err := noArguments(args); err != nil {
					return err
				}
				target.All = target.All || target.empty()
				r, err := newReporter(&live, os.Stdout)
				if err != nil {
					return err
				}
				defer r.close()
				if err := probes.List(probe.Options, target.Target, r.add); err != nil {
					return err
				}
				return r.finish()
			}
		},
	}
}
