package probes

import (
	"context"
	"errors"
	"os"

	"qtrace/trace"
)

var errPending = errors.New("tracing is not implemented yet")

// ErrNotFound and ErrCannotRun say why [Run] could not start its command.
var (
	ErrNotFound  = errors.New("command not found")
	ErrCannotRun = errors.New("cannot run")
)

// Session is a trace in progress.
type Session struct{}

// Run starts a command and traces it from its first instruction.
func Run(Options, Command) (*Session, error) { return nil, errPending }

// Attach starts to trace running processes. The probes are live when it returns.
func Attach(Options, Target) (*Session, error) { return nil, errPending }

// List emits the buffers that processes have now.
func List(Options, Target, func(trace.Event)) error { return errPending }

// Stream emits the events, from Start to Stop, on the calling goroutine, and closes the session.
func (*Session) Stream(context.Context, func(trace.Event)) error { return errPending }

// Command returns the process that Run started.
func (*Session) Command() *os.Process { return nil }

// Processes returns the ids of the processes that are traced.
func (*Session) Processes() []int { return nil }

// Close ends a session whose events are not wanted.
func (*Session) Close() error { return nil }
