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
command that cannot be run or found gives 126 or 127.

With --duration the trace covers only that much of the command. The command and
its descendants then get SIGTERM, which does not count as a failure.`,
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
			warm := declareWarm(flags)
			user := flags.String("user", "", "run the command as `USER`, a name or UID[:GID]")
			duration := flags.Duration("duration", 0, "stop after this `TIME`, such as 10s or 5m, and end the command")
			return func(args []string) error {
				switch {
				case len(args) == 0:
					return usageErrorf("give a command to run")
				case flags.Changed("duration") && *duration <= 0:
					return usageErrorf("--duration must be above 0, not %s", *duration)
				}
				if err := warm.apply(flags, &probe.Options, &live.scope); err != nil {
					return err
				}
				program := probes.Command{Args: args, Duration: *duration}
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

	session, err := startSession(probes.Run, r.connect(options), program)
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

	if r.timeUp {
		outputs.End()
		terminate(session.Processes())
	}
	err = r.finish()
	switch {
	case r.status > 0:
		return exitError{status(r.status), err}
	case r.status < 0 && !r.timeUp:
		return errors.Join(context.Cause(ctx), err)
	}
	return err
}

// grace is how long a command has to end after a signal.
const grace = 3 * time.Second

// terminate sends SIGTERM to what a command had running when its time was up, and waits for that to end.
func terminate(pids []int) {
	running := map[int]int{} // a pidfd is readable once its process has ended, reaped or not
	for _, pid := range pids {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			running[pid] = fd
		}
	}
	for _, fd := range running {
		_ = unix.PidfdSendSignal(fd, unix.SIGTERM, nil, 0) // it may have ended
	}
	deadline := time.Now().Add(grace)
	for pid, fd := range running {
		ended, err := 0, error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			ended, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(max(0, time.Until(deadline).Milliseconds())))
		}
		if ended < 1 {
			say(fmt.Sprintf("qtrace: process %d still runs, untraced, %v after SIGTERM", pid, grace))
		}
		_ = unix.Close(fd)
	}
}

// relaySignal passes a signal on to the command and gives it time to end, so
// that the report has its last moments. A second signal cuts that short.
func relaySignal(signals <-chan os.Signal, command *os.Process, giveUp context.CancelCauseFunc) {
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
