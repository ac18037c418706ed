package rules

import (
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/trace"
)

// doubts follows which gaps in a trace bear on what is known of a process's advice.
// Lost faults bear on none, and nor does a notice about another process or moment.
type doubts struct {
	l      *ledger.Ledger
	lostAt time.Duration // when calls of unknown processes were last said to be lost

	// The events of a process that is found run from its mappings to its Usage.
	finding *ledger.Process
	// A notice among them that names no process is from a qtrace that gave each notice
	// once, so it may hold for all that are found later.
	unnamedNotice, allUnknown bool
}

// doubt is in the state of an address space that was found, or whose calls were lost.
type doubt struct {
	foundAt, lostAt time.Duration
	buffersUnknown  bool // some from before the trace may be missing
}

// observe returns a process once it has been found, if some of its buffers may be missing.
func (d *doubts) observe(event trace.Event) *ledger.Process {
	switch e := event.(type) {
	case *trace.Map:
		if p := d.l.Process(e.PID); e.Found && ledger.Find[doubt](&p.State) == nil {
			d.finding, d.unnamedNotice = p, false
			ledger.Ensure[doubt](&p.State).foundAt = e.Time
		}
	case *trace.Notice:
		if p := d.finding; p != nil && e.Incomplete && (e.PID == p.PID || e.PID == 0) {
			known := ledger.Ensure[doubt](&p.State)
			known.buffersUnknown = known.buffersUnknown || e.PID != 0
			d.unnamedNotice = d.unnamedNotice || e.PID == 0
		}
	case *trace.Usage:
		if p := d.finding; p != nil && p.PID == e.PID {
			d.finding, d.allUnknown = nil, d.allUnknown || d.unnamedNotice
			if known := ledger.Ensure[doubt](&p.State); known.buffersUnknown || d.allUnknown {
				known.buffersUnknown = true
				return p
			}
		}
	case *trace.Loss:
		if e.Others > 0 && e.PID == 0 {
			d.lostAt = e.Time
		} else if p := d.l.Process(e.PID); e.Others > 0 && p != nil {
			ledger.Ensure[doubt](&p.State).lostAt = e.Time
		}
	case *trace.Process, *trace.Advise, *trace.Unmap, *trace.Thread, *trace.Tally, *trace.AdviceTally, *trace.Exec, *trace.Exit:
		d.finding = nil // it ended before its Usage could be read
	}
	return nil
}

// lostCallsSince reports whether a call that p made after time t may have been lost.
func (d *doubts) lostCallsSince(p *ledger.Process, t time.Duration) bool {
	known := ledger.Find[doubt](&p.State)
	return d.lostAt > t || known != nil && known.lostAt > t
}
