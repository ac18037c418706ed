package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// stopSignals are those that end a trace in good order. Under nohup SIGHUP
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
	return signal.NotifyContext(context.Background(), stopSignals()...)
}
