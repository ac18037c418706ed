package trace

import (
	"syscall"

	"qtrace/internal/fields"
)

// Signal says that a thread took a signal of the kind that a crash raises:
// SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT or SIGSYS.
type Signal struct {
	Header
	Signal  syscall.Signal
	Address uint64 // what was touched; 0 unless the kernel raised it
	Handled bool   // the process has a handler, and may live on
	Stack   *Stack
}

func (e *Signal) describe(l *fields.List) string {
	l.Signal(e.Signal)
	l.Address("address", e.Address)
	l.Flag("handled", e.Handled)
	e.Stack.describe(l)
	return "signal"
}

func (e *Signal) code(c *codec) {
	integers(c, &e.Signal)
	integers(c, &e.Address)
	c.flags(&e.Handled)
	c.stack(&e.Stack)
	c.endOfFormat1()
}
