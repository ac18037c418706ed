package report

import (
	"cmp"
	"slices"
	"time"

	"qtrace/trace"
)

// OnDemand is the detail behind the DeviceFaults and Invalidations of a [Buffer].
type OnDemand struct {
	Stall         time.Duration `json:"stall_ns"`       // in the device's faults
	WorstStall    time.Duration `json:"worst_stall_ns"` // the longest of them
	Failed        uint64        `json:"failed"`         // of those faults
	Prefetches    uint64        `json:"prefetches"`
	InvalidatedBy []Invalidator `json:"invalidated_by"` // at most eight, busiest first
}

// Invalidator counts the invalidations that have one cause.
type Invalidator struct {
	By       string `json:"by"` // as [trace.Invalidation.By] gives it
	CallSite string `json:"call_site"`
	Count    uint64 `json:"count"`
}

const maxInvalidators = 8

// CountInvalidations adds to the counts by cause. Once the list is full, a new
// cause takes the place of the rarest, unless that has a higher count.
func (o *OnDemand) CountInvalidations(more Invalidator) {
	list := o.InvalidatedBy
	switch at := slices.IndexFunc(list, func(i Invalidator) bool { return i.By == more.By && i.CallSite == more.CallSite }); {
	case at >= 0:
		list[at].Count += more.Count
	case len(list) < maxInvalidators:
		list = append(list, more)
	case list[len(list)-1].Count <= more.Count:
		list[len(list)-1] = more
	}
	slices.SortStableFunc(list, func(a, b Invalidator) int { return cmp.Compare(b.Count, a.Count) })
	o.InvalidatedBy = list
}

// hidesDeviceFaults reports whether the device may have faulted on b unseen.
func (b *Buffer) hidesDeviceFaults() bool {
	return b.Backing == trace.BackingOnDemand && b.OnDemand == nil
}

// foldOnDemand is the part of [Fold] for on-demand memory. A sum is watched only if all of its parts are.
func foldOnDemand(sum, b *Buffer) {
	if b.Backing != trace.BackingOnDemand {
		return
	}
	hidden := b.hidesDeviceFaults() || sum.Folded > 0 && sum.hidesDeviceFaults()
	sum.Backing = b.Backing // a gate must still see it
	sum.DeviceFaults += b.DeviceFaults
	sum.Invalidations += b.Invalidations
	if hidden {
		sum.OnDemand = nil
		return
	}
	total := cmp.Or(sum.OnDemand, &OnDemand{InvalidatedBy: []Invalidator{}})
	total.Stall += b.OnDemand.Stall
	total.WorstStall = max(total.WorstStall, b.OnDemand.WorstStall)
	total.Failed += b.OnDemand.Failed
	total.Prefetches += b.OnDemand.Prefetches
	for _, by := range b.OnDemand.InvalidatedBy {
		total.CountInvalidations(by)
	}
	sum.OnDemand = total
}
