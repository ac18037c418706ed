package sections

import (
	"slices"
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// stalls keeps the longest faults, longest first.
type stalls struct {
	ledger  *ledger.Ledger
	longest []stall
	// floor is how long a fault must be, at least, to be listed.
	floor time.Duration
}

// A stall keeps its serial number, because a buffer that is named later may claim it.
type stall struct {
	report.Stall
	serial uint64
}

func newStalls(l *ledger.Ledger) section {
	s := &stalls{ledger: l}
	return section{
		on: ledger.Hooks{
			Fault: func(p *ledger.Process, e *trace.Fault, b *ledger.Buffer) {
				if e.Duration > s.floor {
					s.add(p, e, b)
				}
			},
			Reassigned: s.reassign,
		},
		fill: s.fill,
	}
}

func (s *stalls) add(p *ledger.Process, e *trace.Fault, b *ledger.Buffer) {
	at := len(s.longest)
	for at > 0 && s.longest[at-1].Duration < e.Duration {
		at--
	}
	start := &s.ledger.Session.Start
	s.longest = slices.Insert(s.longest, at, stall{serial: s.ledger.Serial, Stall: report.Stall{
		Time: start.Wall.Add(e.Time), Duration: e.Duration, Host: start.Host.Name,
		PID: p.PID, TID: e.TID, Thread: p.ThreadName(e.TID), Address: report.Address(e.Address), Mapping: e.Mapping,
		Buffer: b.Name(), Verb: e.Verb, Cause: e.Cause, CallSite: e.Stack.CallSite(), Unfinished: e.Unfinished,
	}})
	if len(s.longest) >= limits.Stalls {
		s.longest = s.longest[:limits.Stalls]
		s.floor = s.longest[limits.Stalls-1].Duration
	}
}

func (s *stalls) reassign(serial uint64, b *ledger.Buffer) {
	for i := range s.longest {
		if s.longest[i].serial == serial {
			s.longest[i].Buffer = b.Name()
		}
	}
}

func (s *stalls) fill(r *report.Report) {
	r.Stalls = make([]report.Stall, 0, len(s.longest))
	for _, stall := range s.longest {
		r.Stalls = append(r.Stalls, stall.Stall)
		r.WorstStall = max(r.WorstStall, stall.Duration)
	}
}
