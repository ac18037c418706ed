package ledger

import "qtrace/trace"

// narrowTo keeps the scope within a snapshot, whose earlier events are too few to count.
func (s *Scope) narrowTo(e *trace.Snapshot) {
	s.From = max(s.From, e.From)
	if e.To > 0 && (s.To == 0 || e.To < s.To) {
		s.To = e.To
	}
}
