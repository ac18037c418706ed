package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
)

var (
	fixStale      = findings.NewRemedy("deregister-first", "deregister before the memory is freed or dropped; a registration cache must be told of munmap, brk, mremap and madvise")
	fixStaleFile  = findings.NewRemedy("deregister-before-cutting-file", "deregister before any process truncates the file, punches a hole in it or gives it MADV_REMOVE; no registration cache hears of those")
	fixStaleQueue = findings.NewRemedy("destroy-queue-first", "destroy the queue before its memory is freed or dropped")
	fixStaleNote  = findings.NewRemedy("release-old-registration", "nothing, if the old registration is never used again; deregister it to free the pages that it holds")
)

// worst returns the loss that says most against the buffer, and the bytes that were renewed.
func (pin *damagedPin) worst() (worst loss, renewed uint64) {
	worst = pin.unlisted
	for span := range pin.losses.All() {
		if l := span.Value; l.state > worst.state || l.state == worst.state && l.use != nil && l.use.Time < worst.use.Time {
			worst = l
		}
		if span.Value.state == pageRenewed {
			renewed += span.Bytes()
		}
	}
	return worst, renewed
}

func (s *stalePin) verdict(pin *damagedPin) (findings.Firing, bool) {
	b := pin.buffer
	worst, renewed := pin.worst()
	if worst.state == pageDropped {
		return findings.Firing{}, false
	}
	f := findings.Firing{
		Severity: report.SeverityWarning, Process: b.Process, Head: worst.use.Header, Buffer: b, Stack: worst.use.stack, Remedy: fixStaleFile,
		Message: func() string {
			return fmt.Sprintf("%s lost pinned pages %s, and the address %s", introduce(b), pin.cause(worst), pin.outcome(worst, renewed))
		},
	}
	if worst.drop != nil {
		f.Head.TID, f.Stack = worst.drop.TID, worst.drop.Stack
	}
	if worst.drop != nil || b.Found && !worst.use.touched {
		f.Remedy = fixStale
	}
	switch {
	case b.ID.Kind.IsQueue():
		f.Severity, f.Remedy = report.SeverityError, fixStaleQueue
	case worst.state != pageStale || pin.cacheMayKnow(worst):
		f.Severity, f.Remedy = report.SeverityNote, fixStaleNote
	}
	return f, true
}

// cacheMayKnow reports whether a registration cache may have heard of a drop whose stack is not known.
func (pin *damagedPin) cacheMayKnow(l loss) bool {
	b := pin.buffer
	if !ledger.Find[staleSpace](&b.Process.State).hasCacheHook {
		return false
	}
	if l.drop == nil {
		return b.Found
	}
	return l.drop.Stack == nil && (b.Stack == nil || passesThrough(b.Stack, cache))
}

func (pin *damagedPin) cause(l loss) string {
	switch {
	case l.drop != nil:
		return "to " + l.drop.How + where(pin.buffer.Process, l.drop.Stack, l.drop.TID)
	case pin.buffer.Found:
		return "before the trace, or by a change to their file"
	}
	return "with no call on their address, as to a hole punch, a truncation or MADV_REMOVE elsewhere"
}

func (pin *damagedPin) outcome(l loss, renewed uint64) string {
	switch l.state {
	case pageMappedOver:
		return "now maps other memory; nothing shows whether the old key is still used"
	case pageRenewed:
		return "was registered anew as " + introduce(pin.renewal)
	default:
	}
	text := "has other pages now; the device still has the old ones"
	if l.use.touched {
		place := within(l.use.stack)
		if l.drop == nil || l.use.TID != l.drop.TID {
			place = where(pin.buffer.Process, l.use.stack, l.use.TID)
		}
		text = "was used again" + place + "; the device still has the old pages"
	}
	if renewed > 0 {
		text += ", and only " + layout.Bytes(renewed) + " was registered anew"
	}
	if !pin.buffer.ID.Kind.IsQueue() && pin.cacheMayKnow(l) {
		text += ", but the process's registration cache may know"
	}
	return text
}
