package ledger

import "qtrace/trace"

// A Reason says how memory came to fault. It decides the fix.
type Reason uint8

// The reasons.
const (
	ReasonUntouched Reason = iota
	ReasonUnpopulatedRing
	ReasonPinnedReadOnly
	ReasonUntouchedWRID
	ReasonForked
	ReasonNotInMemory
	ReasonNUMABalancing
)

// A Setting is what else a fix depends on. It has only what matters for its reason.
type Setting struct {
	Driver   string
	RDMACore int // 0 if unknown
	Python   bool
}

// SettingOf returns the setting of a fault in p, on b or on unnamed memory.
func (l *Ledger) SettingOf(reason Reason, p *Process, b *Buffer) Setting {
	switch {
	case reason == ReasonForked:
		return Setting{Python: p.Software().Python}
	case b != nil && b.ID.Device != "" && (reason == ReasonUnpopulatedRing || reason == ReasonPinnedReadOnly || reason == ReasonUntouchedWRID):
		return Setting{Driver: l.Session.Device(b.ID.Device).Driver, RDMACore: p.Software().RDMACore}
	}
	return Setting{}
}

func reasonOf(f *fault, b *Buffer) Reason {
	protected := f.cause == trace.CauseWriteProtect || f.cause == trace.CauseCopyOnWrite
	switch {
	case f.cause == trace.CauseNUMA:
		return ReasonNUMABalancing
	case f.cause == trace.CauseSwap || f.cause == trace.CauseFile && !b.Kind().IsQueue():
		return ReasonNotInMemory
	case f.cause == trace.CauseWriteProtect && b.Kind().IsQueue() && b.wasPinned:
		return ReasonPinnedReadOnly // a fork leaves pinned pages writable
	case protected && f.afterFork:
		return ReasonForked
	case b.Kind() == trace.KindWRID:
		return ReasonUntouchedWRID
	case b.Kind().IsQueue():
		return ReasonUnpopulatedRing
	}
	return ReasonUntouched
}

// ExpectedReason returns the reason that a fault on b with this cause would have now.
func (b *Buffer) ExpectedReason(cause trace.Cause) Reason {
	return reasonOf(&fault{cause: cause, afterFork: b.Process.Forked}, b)
}
