package ledger

import (
	"cmp"
	"fmt"
	"syscall"

	"qtrace/trace"
)

// The numbers are Linux's, so that a recording reads the same anywhere.
const (
	sigBus  = syscall.Signal(7)
	sigSegv = syscall.Signal(11)
)

var crashSignals = map[syscall.Signal]string{4: "SIGILL", 6: "SIGABRT", sigBus: "SIGBUS", 8: "SIGFPE", sigSegv: "SIGSEGV", 31: "SIGSYS"}

var killSignals = map[syscall.Signal]string{
	1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 5: "SIGTRAP", 9: "SIGKILL", 10: "SIGUSR1", 12: "SIGUSR2",
	13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM", 24: "SIGXCPU", 25: "SIGXFSZ",
}

// IsCrash reports whether a process that dies of this signal has crashed.
func IsCrash(signal syscall.Signal) bool { return crashSignals[signal] != "" }

// SignalName returns a name such as "SIGSEGV".
func SignalName(signal syscall.Signal) string {
	if name := cmp.Or(crashSignals[signal], killSignals[signal]); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", int(signal))
}

// A Crash is a process that died of a fault or an abort, or that touched memory
// which a fork kept from it.
type Crash struct {
	Process *Process
	Signal  *trace.Signal
	// Withheld is nil unless a fork kept the address from the process.
	Withheld *Withheld
	// Memory says in words what lay at the address. A listener may set it for later listeners.
	Memory string
}

// Withheld says why a fork kept an address from a child.
type Withheld struct {
	Mark   *Mark
	Buffer *Buffer // the parent's buffer at or near the address, or nil
	// Released says that Buffer had ended before the fork.
	Released bool
}

func (l *Ledger) addSignal(p *Process, e *trace.Signal) {
	if e.Signal == sigSegv && e.Address != 0 {
		if m, from := l.withheld(p, e.Address); m != nil {
			b := l.protectedBuffer(e.Address, m, from)
			l.addCrash(p, e, &Withheld{Mark: m, Buffer: b, Released: b != nil && b.Ended != 0 && b.Ended < from.serial})
			return
		}
	}
	// A handler that gives up raises the signal again, and only the first has the address.
	if first := p.lastSignal; first != nil && first.TID == e.TID && first.Signal == e.Signal && e.Address == 0 {
		repeated := *first
		repeated.Handled = e.Handled
		e = &repeated
	}
	if e.Handled {
		p.lastSignal = e
	} else {
		l.addCrash(p, e, nil)
	}
}

// addDeath adds a crash whose fatal signal was not seen.
func (l *Ledger) addDeath(p *Process, e *trace.Exit) {
	if !IsCrash(e.Signal) {
		return
	}
	signal := trace.Signal{Header: e.Header, Signal: e.Signal}
	if last := p.lastSignal; last != nil && last.Signal == e.Signal {
		signal.Address, signal.Stack = last.Address, last.Stack
	}
	l.addCrash(p, &signal, nil)
}

// addCrash takes one crash of a process, since a handler that returns meets the
// same fault again. The exception is a process that survives and then dies elsewhere.
func (l *Ledger) addCrash(p *Process, e *trace.Signal, withheld *Withheld) {
	if p.crashed && (p.died || withheld != nil || e.Address == 0) {
		return
	}
	p.crashed, p.died = true, !e.Handled
	c := &Crash{Process: p, Signal: e, Withheld: withheld}
	for _, hook := range l.hooks.crashed {
		hook(c)
	}
}
