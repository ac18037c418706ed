package ledger

import (
	"qtrace/report"
	"qtrace/trace"
)

// onDemand is what a device did on one registration. Only a buffer whose device's faults are seen has one.
type onDemand struct {
	report.OnDemand
	faults, invalidations uint64
}

func (b *Buffer) watchDevice(e *trace.Buffer) {
	if e.DeviceWatched {
		Ensure[onDemand](&b.State)
	}
}

// onDemandOf returns the registration that an event names, or nil, and where to count the event, or nil.
func (l *Ledger) onDemandOf(head *trace.Header, id trace.BufferID) (*Buffer, *onDemand) {
	p, b := l.processOf(head.PID), l.byID[id]
	if b == nil || !l.Counts(p, head.Time) {
		return b, nil
	}
	return b, Find[onDemand](&b.State)
}

func (l *Ledger) addDeviceFault(e *trace.DeviceFault) *Buffer {
	b, counts := l.onDemandOf(&e.Header, e.ID)
	switch {
	case counts == nil:
	case e.Prefetch:
		counts.Prefetches++
	default:
		counts.faults++
		counts.Stall += e.Duration
		counts.WorstStall = max(counts.WorstStall, e.Duration)
		if e.Errno != 0 {
			counts.Failed++
		}
	}
	return b
}

func (l *Ledger) addInvalidation(e *trace.Invalidation) *Buffer {
	b, counts := l.onDemandOf(&e.Header, e.ID)
	if counts != nil {
		counts.invalidations++
		counts.CountInvalidations(report.Invalidator{By: e.By(), CallSite: l.sites.of(e.Stack), Count: 1})
	}
	return b
}

func (b *Buffer) describeOnDemand(described *report.Buffer) {
	counts := Find[onDemand](&b.State)
	if counts == nil {
		return
	}
	detail := counts.OnDemand
	detail.InvalidatedBy = append([]report.Invalidator{}, detail.InvalidatedBy...)
	described.DeviceFaults, described.Invalidations, described.OnDemand = counts.faults, counts.invalidations, &detail
}
