package ledger

import (
	"qtrace/report"
	"qtrace/trace"
)

// KeepsObject reports whether the scope keeps an object of this type and device.
func (l *Ledger) KeepsObject(object trace.Object, device string) bool {
	return report.Scope(l.Scope).HasObject(object) && l.Scope.HasDevice(device)
}

// KeepsBuffer reports whether the scope keeps b, whatever its process.
func (l *Ledger) KeepsBuffer(b *Buffer) bool { return b.shown }

// OmitsObject reports whether an event is about an object that the scope leaves out.
func (l *Ledger) OmitsObject(event trace.Event) bool {
	switch e := event.(type) {
	case *trace.Control:
		return !l.KeepsObject(e.Object, e.Device)
	case *trace.Holding:
		return !l.KeepsObject(e.Object, e.Device)
	}
	return false
}
