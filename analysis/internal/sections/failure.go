package sections

import (
	"cmp"
	"fmt"
	"syscall"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// A witness is what failure knows of a running process. The ledger's own
// record stops at --to, and a program that dies later has failed all the same.
type witness struct {
	comm    string
	command bool
	target  bool // the command, or a process that was found without its parent
	// These hold for its present program.
	buffers, library bool
}

// failure finds out whether the traced program lived to do its work.
type failure struct {
	ledger   *ledger.Ledger
	running  map[int]*witness
	command  string // how the command failed
	first    string // how the first other process did
	failures uint64 // of other processes
}

func newFailure(l *ledger.Ledger) section {
	if l.ForgetEnded {
		return section{fill: func(*report.Report) {}}
	}
	f := &failure{ledger: l, running: map[int]*witness{}}
	l.Session.Late = f.add
	return section{on: ledger.Hooks{Event: func(event trace.Event, _ *ledger.Buffer) { f.add(event) }}, fill: f.fill}
}

func (f *failure) witness(pid int) *witness {
	if f.running[pid] == nil {
		f.running[pid] = &witness{comm: "process"}
	}
	return f.running[pid]
}

func (f *failure) add(event trace.Event) {
	switch e := event.(type) {
	case *trace.Process:
		command := e.Origin == trace.OriginCommand
		f.running[e.PID] = &witness{comm: e.Comm, command: command, target: command || e.Origin == trace.OriginFound && f.running[e.Parent] == nil}
	case *trace.Exec:
		w := f.witness(e.PID)
		w.comm, w.buffers, w.library = e.Comm, false, false
	case *trace.Buffer:
		f.witness(e.PID).buffers = true
	case *trace.Library:
		f.witness(e.PID).library = true
	case *trace.Exit:
		f.exit(f.witness(e.PID), e)
		delete(f.running, e.PID)
	case *trace.Stop:
		if e.Status > 0 && f.command == "" {
			f.command = fmt.Sprintf("the command ended with status %d", e.Status)
		} else if e.Status < 0 && !e.TimeUp && f.ledger.Session.Start.Mode == trace.ModeRun {
			f.command = cmp.Or(f.command, "the trace stopped before the command had ended")
		}
	}
}

// exit passes over what scripts do every day: a grep that finds nothing, a
// timer that is killed, a tool whose pipe is closed.
func (f *failure) exit(w *witness, e *trace.Exit) {
	const sigPipe = syscall.Signal(13)
	var how string
	switch atWork := w.target || w.buffers; {
	case ledger.IsCrash(e.Signal):
		how = "crashed with " + ledger.SignalName(e.Signal)
	case e.Signal != 0 && (atWork || w.library && e.Signal != sigPipe):
		how = "was killed by " + ledger.SignalName(e.Signal)
	case e.Signal == 0 && e.Status != 0 && atWork:
		how = fmt.Sprintf("exited with status %d", e.Status)
	default:
		return
	}
	if w.command {
		f.command = "the command " + w.comm + " " + how
	} else if f.ledger.KeepsPID(e.PID) {
		f.first = cmp.Or(f.first, fmt.Sprintf("%s %d %s", w.comm, e.PID, how))
		f.failures++
	}
}

func (f *failure) fill(r *report.Report) {
	r.Failure = f.first
	if f.failures > 1 {
		r.Failure += ", and " + layout.Plural(f.failures-1, "more process") + " failed"
	}
	if f.command != "" && f.first != "" {
		r.Failure = f.command + "; " + r.Failure
	} else if f.command != "" {
		r.Failure = f.command
	}
}
