package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// stopSignals are those that end a trace and still give its report. Under nohup SIGHUP
// stays ignored, for a command inherits that.
func stopSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

// interruptible returns a context that ends with Ctrl-C, SIGTERM or SIGHUP.
func interruptible() (context.Context, context.CancelFunc) {
	endOutputsOnSignal()
	return signal.NotifyContext(context.Background(), stopSignals()...)
}

// endOutputsOnSignal goes with any handler of the stop signals. Those no longer
// kill qtrace, so they must end its wait for a reader that has stopped.
func endOutputsOnSignal() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals()...)
	go func() {
		for range signals {
			outputs.End()
		}
	}()
}

// stopAfter ends a trace, and the wait for its readers, when its --duration is up. 0 is never.
func stopAfter(duration time.Duration, stop context.CancelFunc) {
	if duration > 0 {
		time.AfterFunc(duration, func() {
			stop()
			outputs.End()
		})
	}
}
