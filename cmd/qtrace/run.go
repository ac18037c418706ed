package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"qtrace/probes"
)

func runCommand() command {
	return command{
		name:    "run",
		usage:   "[flags] -- COMMAND [ARG...]",
		summary: "Trace a command, with its threads and children",
		description: `Runs a command and traces it from its first instruction until it exits. The
report goes to standard error, and standard output is left to the command.

If the command fails, its status is qtrace's. Otherwise a gate that fails gives
3, and one that cannot tell gives 4. qtrace's own failures give 125, and a
command that cannot be run or found gives 126 or 127.`,
		example: `sudo qtrace run -- ib_write_bw --size 4096
sudo qtrace run --kind sq,rq --fail-on datapath-fault -- ./app
mpirun -n 4 qtrace run --record 'job.%h.%r.qt' -- ./app`,
		failure: statusRunError,
		setUp: func(flags *pflag.FlagSet) action {
			var live liveFlags
			var probe probeFlags
			flags.SetInterspersed(false)
			live.declare(flags)
			probe.declare(flags)
			user := flags.String("user", "", "run the command as `USER`, a name or UID[:GID]")
			return func(args []string) error {
				if len(args) == 0 {
					return usageErrorf("give a command to run")
				}
				program := probes.Command{Args: args}
				if flags.Changed("user") {
					if err := becomeUser(&program, *user); err != nil {
						return err
					}
				}
				return run(&live, probe.Options, program)
			}
		},
	}
}

func run(flags *liveFlags, options probes.Options, program probes.Command) error {
	outputs.UseQueues()
	executable, _ := exec.LookPath(program.Args[0]) // probes.Run says what is wrong with it
	r, err := newReporter(flags, os.Stderr, "-", executable)
	if err != nil {
		return err
	}
	defer r.close()
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, stopSignals()...)
	endOutputsOnSignal()

	session, err := probes.Run(r.connect(options), program)
	switch {
	case errors.Is(err, probes.ErrNotFound):
		return exitError{statusNotFound, err}
	case errors.Is(err, probes.ErrCannotRun):
		return exitError{statusCannotRun, err}
	case err != nil:
		return err
	}
	ctx, giveUp := context.WithCancelCause(context.Background())
	defer giveUp(nil)
	go relaySignal(signals, session.Command(), giveUp)
	if err := session.Stream(ctx, r.add); err != nil {
		return err
	}

	err = r.finish()
	switch {
	case r.status > 0:
		return exitError{status(r.status), err}
	case r.status < 0:
		return errors.Join(context.Cause(ctx), err)
	}
	return err
}

// relaySignal passes a signal on to the command and gives it time to end, so
// that the report has its last moments. A second signal cuts that short.
func relaySignal(signals <-chan os.Signal, command *os.Process, giveUp context.CancelCauseFunc) {
	const grace = 3 * time.Second
	received, _ := (<-signals).(syscall.Signal)
	if received != syscall.SIGINT || !inForeground() {
		_ = command.Signal(received) // it may have ended
	}
	select {
	case <-signals:
	case <-time.After(grace):
	}
	giveUp(exitError{statusSignal + status(received), fmt.Errorf("the command still runs, untraced, as process %d", command.Pid)})
}

// inForeground reports whether Ctrl-C reaches this process, and so the command too.
func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer func() { _ = terminal.Close() }()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}
