package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"qtrace/internal/layout"
	"qtrace/report"
)

// status is an exit status. Scripts depend on these numbers.
type status int

const (
	statusOK           status = 0
	statusError        status = 1
	statusUsage        status = 2
	statusFailed       status = 3 // a gate or a check
	statusInconclusive status = 4

	// Those of run, which leaves the low numbers to its command, as env does.
	statusRunError  status = 125
	statusCannotRun status = 126
	statusNotFound  status = 127
	statusSignal    status = 128
)

// exitError ends qtrace with a status of its own, and silently if err is nil.
type exitError struct {
	status status
	err    error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

func usageErrorf(format string, args ...any) error {
	return exitError{statusUsage, fmt.Errorf(format, args...)}
}

// outcomeError turns a gate's outcome into nil, or the error with its status.
func outcomeError(outcome report.Outcome) error {
	switch outcome.Verdict {
	case report.Failed:
		return exitError{statusFailed, errors.New("gate failed: " + outcome.Reason)}
	case report.Inconclusive:
		return exitError{statusInconclusive, errors.New("gate inconclusive: " + outcome.Reason)}
	default:
		return nil
	}
}

// unlessClosedPipe drops the error of a pipe that its reader closed, as head does.
func unlessClosedPipe(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}

// exitStatus prints an action's error, on one line, and returns the status for it.
func (c command) exitStatus(err error) status {
	if unlessClosedPipe(err) == nil {
		return statusOK
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{cmp.Or(c.failure, statusError), err}
	}
	if exit.err == nil {
		return exit.status
	}
	line := strings.ReplaceAll(err.Error(), "\n", "; ")
	if exit.status == statusUsage {
		line += fmt.Sprintf(" (see %s)", strings.TrimSpace("qtrace help "+c.name))
	}
	_ = writeError(line) // there is nowhere to report this error
	return exit.status
}

func writeError(line string) error {
	_, err := fmt.Fprintln(outputs.Standard(os.Stderr), "qtrace:", layout.Printable(line))
	return err
}
