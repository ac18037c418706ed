package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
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
	// Registration caches deregister what has long been unmapped, and with it went the advice.
	if e.Advice == trace.AdviceDoFork && e.Errno == ledger.ErrNoMemory {
		return
	}
	why, fix := whyAdviceFailed(l, p, e, populates)
	out.Fire(findings.Firing{
		Process: p, Head: e.Header, Buffer: b, Stack: e.Stack, Fix: fix,
		Message: func() string {
			what := extent(e.Range)
			if b != nil {
				what += " (" + b.Name() + ")"
			}
			return fmt.Sprintf("MADV_%v on %s%s failed with %s: %s", e.Advice, what, where(p, e.Stack, e.TID), ledger.ErrnoName(e.Errno), why)
		},
	})
}

func whyAdviceFailed(l *ledger.Ledger, p *ledger.Process, e *trace.Advise, populates bool) (why, fix string) {
	pages := l.Pages(e.Range)
	var cutHugePage uint64
	var device bool
	for span := range p.Mappings.Within(pages) {
		if part, size := span.Intersect(pages), span.Value.HugePage; size != 0 && ledger.PagesOf(part, size) != part {
			cutHugePage = size
		}
		device = device || ledger.IsDeviceFile(span.Value.Name)
	}
	limit := l.Session.Start.Host.MaxMapCount
	switch invalid := e.Errno == ledger.ErrInvalid; {
	case invalid && e.Start%l.PageSize != 0:
		return "the address does not start a page", "round the address down to the page"
	case invalid && cutHugePage != 0 && !populates:
		return "the range cuts a " + layout.Bytes(cutHugePage) + " huge page",
			"advise or register whole huge pages, or set RDMAV_HUGEPAGES_SAFE=1 so that libibverbs rounds to them"
	case invalid && device:
		return "the range is mapped from a device", "leave device mappings out of the range"
	case invalid && populates:
		return "the mapping does not allow that access, or the kernel is older than 5.14",
			"populate only what is mapped with that access; on an old kernel write to each page"
	case e.Errno == ledger.ErrAgain && !populates:
		// madvise turns the ENOMEM of a refused split into EAGAIN.
		return fmt.Sprintf("the mapping could not be split, with %s mappings and a vm.max_map_count of %s",
			layout.Count(p.MapCount), layout.Count(limit)), fixPressure
	case e.Errno == ledger.ErrNoMemory && (!populates || !p.IsMapped(pages)):
		return "part of the range is not mapped", "advise or register only what is mapped: check the length, and that the memory has not been freed"
	case e.Errno == ledger.ErrNoMemory:
		return "there is not enough memory", "raise the memory limit of the cgroup, or use smaller buffers"
	case e.Errno == ledger.ErrFault:
		return "a page could not be had: it lies past the end of its file, or the huge pages have run out",
			"size the file before mapping it, or raise vm.nr_hugepages"
	}
	return "the kernel refused the range", "check the call's result, and see madvise(2) for this error"
}
