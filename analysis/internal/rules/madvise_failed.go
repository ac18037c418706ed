package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var (
	fixAlignAdvice    = findings.NewRemedy("align-advice", "round the address down to the page")
	fixWholeHugePages = findings.NewRemedy("advise-huge-pages", "advise whole huge pages: round the start down and the end up to their size")
	fixHugePagesSafe  = findings.NewRemedy("set-hugepages-safe", "register whole huge pages, or set RDMAV_HUGEPAGES_SAFE=1 so that libibverbs rounds to them")
	fixUnmapHugePages = findings.NewRemedy("unmap-huge-pages", "unmap the huge pages to end the advice, and until then keep nothing in them that a child needs")
	fixSkipDevice     = findings.NewRemedy("skip-device-mapping", "leave device mappings out of the range")
	fixPopulateAccess = findings.NewRemedy("populate-allowed", "populate only what is mapped with that access; on an old kernel write to each page")
	fixAdviseMapped   = findings.NewRemedy("advise-mapped", "advise or register only what is mapped: check the length, and that the memory has not been freed")
	fixMoreMemory     = findings.NewRemedy("raise-memory-limit", "raise the memory limit of the cgroup, or use smaller buffers")
	fixBackPages      = findings.NewRemedy("back-pages", "size the file before mapping it, or raise vm.nr_hugepages")
	fixCheckAdvice    = findings.NewRemedy("check-advice", "check the call's result, and see madvise(2) for this error")
)

func init() { register(report.RuleMadviseFailed, newMadviseFailed) }

func newMadviseFailed(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{Event: func(event trace.Event, b *ledger.Buffer) {
		if e, ok := event.(*trace.Advise); ok && e.Errno != 0 {
			if p := l.Advised(e); p != nil {
				checkAdviceFailure(l, out, p, e, b)
			}
		}
	}}}
}

func checkAdviceFailure(l *ledger.Ledger, out findings.Sink, p *ledger.Process, e *trace.Advise, b *ledger.Buffer) {
	populates := e.Advice == trace.AdvicePopulateRead || e.Advice == trace.AdvicePopulateWrite
	if !populates && e.Advice != trace.AdviceDontFork && e.Advice != trace.AdviceDoFork {
		return
	}
	// Advice on no bytes asks whether the kernel knows it.
	if e.Empty() && e.Start == 0 {
		return
	}
	// Registration caches deregister what has long been unmapped, and with it went the advice.
	if e.Advice == trace.AdviceDoFork && e.Errno == ledger.ErrNoMemory && !refusedSplit(l, p, e) {
		return
	}
	why, fix := whyAdviceFailed(l, p, e, populates)
	out.Fire(findings.Firing{
		Process: p, Head: e.Header, Buffer: b, Stack: e.Stack, Remedy: fix,
		Message: func() string {
			what := extent(e.Range)
			if b != nil {
				what += " (" + b.Name() + ")"
			}
			return fmt.Sprintf("MADV_%v on %s%s failed with %s: %s", e.Advice, what, where(p, e.Stack, e.TID), ledger.ErrnoName(e.Errno), why)
		},
	})
}

func whyAdviceFailed(l *ledger.Ledger, p *ledger.Process, e *trace.Advise, populates bool) (why string, fix findings.Remedy) {
	pages := l.Pages(e.Range)
	var cutHugePage uint64
	var device, huge bool
	for span := range p.Mappings.Within(pages) {
		if span.Value.CutsHugePage(span.Intersect(pages)) {
			cutHugePage = span.Value.HugePage
		}
		huge = huge || span.Value.HugePage != 0
		device = device || ledger.IsDeviceFile(span.Value.Name)
	}
	limit := l.Session.Start.Host.MaxMapCount
	switch invalid := e.Errno == ledger.ErrInvalid; {
	case invalid && e.Start%l.PageSize != 0:
		return "the address does not start a page", fixAlignAdvice
	case invalid && cutHugePage != 0 && !populates:
		return "the range cuts a " + layout.Bytes(cutHugePage) + " huge page", fixForHugePage(e)
	case invalid && huge && e.Advice == trace.AdviceDoFork:
		return "this kernel cannot undo MADV_DONTFORK on huge pages", fixUnmapHugePages
	case invalid && device:
		return "the range is mapped from a device", fixSkipDevice
	case invalid && populates:
		return "the mapping does not allow that access, or the kernel is older than 5.14", fixPopulateAccess
	case refusedSplit(l, p, e) && !populates:
		return fmt.Sprintf("the mapping could not be split, with %s mappings and a vm.max_map_count of %s",
			layout.Count(p.MapCount), layout.Count(limit)), fixForPressure(l, p, e.Stack)
	case e.Errno == ledger.ErrNoMemory && (!populates || !p.IsMapped(pages)):
		return "part of the range is not mapped", fixAdviseMapped
	case e.Errno == ledger.ErrNoMemory:
		return "there is not enough memory", fixMoreMemory
	case e.Errno == ledger.ErrFault:
		return "a page could not be had: it lies past the end of its file, or the huge pages have run out", fixBackPages
	}
	return "the kernel refused the range", fixCheckAdvice
}

// refusedSplit reports whether advice failed at the limit on mappings. madvise says that with EAGAIN,
// but on Linux 5.10 with ENOMEM, as it does for a hole.
func refusedSplit(l *ledger.Ledger, p *ledger.Process, e *trace.Advise) bool {
	limit := l.Session.Start.Host.MaxMapCount
	return e.Errno == ledger.ErrAgain || e.Errno == ledger.ErrNoMemory && limit > 0 && p.MapCount >= limit && p.IsMapped(l.Pages(e.Range))
}

// fixForHugePage leaves RDMAV_HUGEPAGES_SAFE out if the call is known not to come from libibverbs, which alone reads it.
func fixForHugePage(e *trace.Advise) findings.Remedy {
	if e.Stack == nil || ledger.CalledByVerbs(e.Stack) {
		return fixHugePagesSafe
	}
	return fixWholeHugePages
}
