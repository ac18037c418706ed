package ledger

import (
	"qtrace/report"
	"qtrace/trace"
)

// warmth is what warming has done to one buffer.
type warmth struct {
	pages uint64
	left  []trace.ColdPages // by the last warming
}

// Warmed reports whether the tracer takes the faults of buffers in advance.
func (l *Ledger) Warmed() bool { return l.Session.Warming != nil && !l.Session.Warming.DryRun }

func (s *Session) addWarming(e *trace.Warming) {
	s.Warming = &report.Warming{DryRun: e.DryRun, MaxBytes: e.MaxBytes, Left: map[trace.ColdReason]uint64{}}
}

func (l *Ledger) addWarm(e *trace.Warm) *Buffer {
	if l.Session.Warming == nil { // a recording that has lost its start must still be marked
		l.Session.addWarming(&trace.Warming{})
	}
	total := l.Session.Warming
	total.Pages += e.Warmed
	total.AddedBytes += e.Added
	total.Time += e.Duration
	total.WorstDelay = max(total.WorstDelay, e.Delay)
	var left uint64
	for _, cold := range e.Left {
		total.Left[cold.Reason] += cold.Pages
		left += cold.Pages
	}
	b := l.byID[e.ID]
	if b == nil {
		return nil
	}
	w := Ensure[warmth](&b.State)
	for _, cold := range w.left {
		if total.Left[cold.Reason] -= cold.Pages; total.Left[cold.Reason] == 0 {
			delete(total.Left, cold.Reason)
		}
	}
	w.pages, w.left = w.pages+e.Warmed, e.Left
	if r := b.Residency; r != nil && !total.DryRun {
		r.Cold = min(left, r.Pages)
		r.Resident = max(r.Resident, r.Pages-r.Cold)
	}
	return b
}

func (b *Buffer) warmedPages() uint64 {
	if w := Find[warmth](&b.State); w != nil {
		return w.pages
	}
	return 0
}

// leftCold is nil for a buffer that warming has left nothing of.
func (b *Buffer) leftCold() (left map[trace.ColdReason]uint64) {
	if w := Find[warmth](&b.State); w != nil && len(w.left) > 0 {
		left = map[trace.ColdReason]uint64{}
		for _, cold := range w.left {
			left[cold.Reason] += cold.Pages
		}
	}
	return left
}
