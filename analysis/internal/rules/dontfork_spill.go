package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/analysis/internal/providers"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var fixSpill = findings.NewRemedy("own-pages", "give the buffer its pages to itself: align it to the page and round its size up (posix_memalign or mmap)")

const (
	// mallocHeader is the most that an allocator puts before a block that has a mapping of its own.
	mallocHeader = 64
	// mmapThreshold is the size from which glibc gives a block a mapping, with up to two pages to spare.
	mmapThreshold = 128 << 10
)

// spilled is in the state of a buffer for which the rule has fired.
type spilled struct{}

func hasSpilled(b *ledger.Buffer) bool { return ledger.Find[spilled](&b.State) != nil }

// A markedBuffer is checked once the other rings of its object have been
// named, since they may be what it shares a page with.
type markedBuffer struct {
	buffer *ledger.Buffer
	head   trace.Header
}

func init() { register(report.RuleDontForkSpill, newDontForkSpill) }

func newDontForkSpill(l *ledger.Ledger, out findings.Sink) hooks {
	var waiting []markedBuffer
	return hooks{
		on: ledger.Hooks{
			Marked: func(b *ledger.Buffer, m *ledger.Mark, head trace.Header) {
				repeated := len(waiting) > 0 && waiting[len(waiting)-1].buffer == b
				if m.Origin != ledger.MarkDriver && canSpill(l, b) && !repeated {
					waiting = append(waiting, markedBuffer{b, head})
				}
			},
			NamesComplete: func() {
				for _, marked := range waiting {
					if checkSpill(l, out, marked.buffer, marked.head) {
						ledger.Ensure[spilled](&marked.buffer.State)
					}
				}
				waiting = nil
			},
		},
		judge: func(draft findings.Sink) {
			for _, marked := range waiting {
				checkSpill(l, draft, marked.buffer, marked.head)
			}
		},
	}
}

func canSpill(l *ledger.Ledger, b *ledger.Buffer) bool {
	if b.Kind() == trace.KindWRID || b.Kind() == trace.KindDoorbell && !endsWithRecord(l, b) {
		return false
	}
	return b.Ended == 0 && b.IsOwnMemory() && !hasSpilled(b)
}

// endsWithRecord reports whether b is or holds the doorbell record with which its provider ends an allocation.
func endsWithRecord(l *ledger.Ledger, b *ledger.Buffer) bool {
	return (b.Kind() == trace.KindDoorbell || b.Kind() == trace.KindQueue) && providers.Of(l.Session.Device(b.ID.Device).Driver).RecordEndsAllocation
}

// checkSpill fires if b spills, and reports whether it does.
func checkSpill(l *ledger.Ledger, out findings.Sink, b *ledger.Buffer, head trace.Header) bool {
	if !canSpill(l, b) {
		return false
	}
	before, after := spill(l, b)
	if before+after == 0 {
		return false
	}
	out.Fire(findings.Firing{
		Process: b.Process, Head: head, Buffer: b, Stack: b.Stack, Remedy: fixSpill,
		Message: func() string {
			return fmt.Sprintf("DONTFORK on %s%s also takes in %s of other data in its pages; a child that touches them dies",
				introduce(b), where(b.Process, nil, head.TID), layout.Plural(before+after, "byte"))
		},
	})
	return true
}

// spill returns how many bytes of other data are kept from children with b, before and after it.
func spill(l *ledger.Ledger, b *ledger.Buffer) (before, after uint64) {
	p := b.Process
	m, mapped := p.Mappings.At(b.Start)
	pages := ledger.PagesOf(b.Range, max(l.PageSize, m.Value.HugePage))
	if pages.Empty() || ledger.Covers(b.Range, pages) || mapped && hasOwnMapping(l, b, pages, m.Range, m.Value) {
		return 0, 0
	}
	// Advice on more than the buffer's pages is for a pool, and meant to take in the rest.
	own := pages
	if endsWithRecord(l, b) {
		own.Start = 0 // the advice is for the rings before it too
	}
	advisedFor := func(address uint64) bool {
		span, ok := p.DontFork.At(address)
		return ok && (span.Value.Origin == ledger.MarkAdvised && ledger.Covers(own, span.Value.Call) ||
			span.Value.Origin == ledger.MarkFound && (m.Value.IsPool() || ledger.Covers(pages, span.Value.Call)))
	}
	if head := (trace.Range{Start: pages.Start, End: b.Start}); !head.Empty() && advisedFor(head.Start) && !sharesWithRelated(b, head) {
		before = head.Bytes()
	}
	if tail := (trace.Range{Start: b.End, End: pages.End}); !tail.Empty() && advisedFor(tail.Start) && !sharesWithRelated(b, tail) &&
		(before > 0 || endsWithAllocation(l, b)) {
		after = tail.Bytes()
	}
	return before, after
}

// hasOwnMapping reports whether the mapping was made for b alone.
func hasOwnMapping(l *ledger.Ledger, b *ledger.Buffer, pages, mapped trace.Range, m ledger.Mapping) bool {
	if m.IsPool() || !ledger.Covers(mapped, pages) {
		return false
	}
	// What the trace found may have been split off a pool by the advice itself. A block in a pool seldom starts a page.
	if m.Found || b.Bytes() < mmapThreshold {
		return b.Start-pages.Start <= mallocHeader && mapped == pages
	}
	return mapped.Bytes()-pages.Bytes() <= 2*l.PageSize
}

// sharesWithRelated reports whether r holds another ring of b's object, or lies in a wider buffer.
func sharesWithRelated(b *ledger.Buffer, r trace.Range) bool {
	x := b.ID
	if !x.Kind.IsQueue() {
		n := b.Process.Buffers.At(r.Start)
		return n != nil && ledger.Covers(n.Range, r) && ledger.Covers(n.Range, b.Range)
	}
	for n := range b.Process.Buffers.Within(r) {
		if y := n.Buffer.ID; y.Kind.IsQueue() && x.Object == y.Object && x.Number == y.Number && x.Device == y.Device {
			return true
		}
	}
	return false
}

// endsWithAllocation reports whether other data may follow b at once. Whoever
// allocates a ring rounds it up, and names only the part in use.
func endsWithAllocation(l *ledger.Ledger, b *ledger.Buffer) bool {
	if b.IsAnnounced() {
		return false
	}
	if !b.ID.Kind.IsQueue() || endsWithRecord(l, b) {
		return true
	}
	unit := providers.Of(l.Session.Device(b.ID.Device).Driver).RingUnit
	return unit != 0 && b.End%unit == 0
}
