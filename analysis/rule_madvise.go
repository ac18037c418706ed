package analysis

import (
	"fmt"
	"syscall"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// The numbers are Linux's, so that a recording reads the same anywhere.
const (
	errPermission = syscall.Errno(1)
	errAgain      = syscall.Errno(11)
	errNoMemory   = syscall.Errno(12)
	errFault      = syscall.Errno(14)
	errInvalid    = syscall.Errno(22)
)

var errnoNames = map[syscall.Errno]string{
	errPermission: "EPERM", 4: "EINTR", errAgain: "EAGAIN", errNoMemory: "ENOMEM", errFault: "EFAULT", errInvalid: "EINVAL", 133: "EHWPOISON",
}

func errnoName(errno syscall.Errno) string {
	if name, ok := errnoNames[errno]; ok {
		return name
	}
	return fmt.Sprintf("errno %d", int(errno))
}

func (a *Analyzer) checkAdviceFailure(p *process, e *trace.Advise, b *buffer) {
	populates := e.Advice == trace.AdvicePopulateRead || e.Advice == trace.AdvicePopulateWrite
	if !populates && e.Advice != trace.AdviceDontFork && e.Advice != trace.AdviceDoFork {
		return
	}
	// Registration caches deregister what has long been unmapped, and with it went the advice.
	if e.Advice == trace.AdviceDoFork && e.Errno == errNoMemory {
		return
	}
	why, fix := a.whyAdviceFailed(p, e, populates)
	a.fire(&a.findings, firing{
		rule: RuleMadviseFailed, process: p, head: e.Header, buffer: b, stack: e.Stack, fix: fix,
		message: func() string {
			what := extent(e.Range)
			if b != nil {
				what += " (" + b.name() + ")"
			}
			return fmt.Sprintf("MADV_%v on %s%s failed with %s: %s", e.Advice, what, p.where(e.Stack, e.TID), errnoName(e.Errno), why)
		},
	})
}

func (a *Analyzer) whyAdviceFailed(p *process, e *trace.Advise, populates bool) (why, fix string) {
	pages := a.pages(e.Range)
	var cutHugePage uint64
	var device bool
	for span := range p.mappings.Within(pages) {
		if part, size := span.Intersect(pages), span.Value.hugePage; size != 0 && pagesOf(part, size) != part {
			cutHugePage = size
		}
		device = device || isDeviceFile(span.Value.name)
	}
	limit := a.session.start.Host.MaxMapCount
	switch invalid := e.Errno == errInvalid; {
	case invalid && e.Start%a.pageSize != 0:
		return "the address does not start a page", "round the address down to the page"
	case invalid && cutHugePage != 0 && !populates:
		return "the range cuts a " + layout.Bytes(cutHugePage) + " huge page",
			"advise or register whole huge pages, or set RDMAV_HUGEPAGES_SAFE=1 so that libibverbs rounds to them"
	case invalid && device:
		return "the range is mapped from a device", "leave device mappings out of the range"
	case invalid && populates:
		return "the mapping does not allow that access, or the kernel is older than 5.14",
			"populate only what is mapped with that access; on an old kernel write to each page"
	case e.Errno == errAgain && !populates:
		// madvise turns the ENOMEM of a refused split into EAGAIN.
		return fmt.Sprintf("the mapping could not be split, with %s mappings and a vm.max_map_count of %s",
			layout.Count(p.mapCount), layout.Count(limit)), fixPressure
	case e.Errno == errNoMemory && (!populates || !p.isMapped(pages)):
		return "part of the range is not mapped", "advise or register only what is mapped: check the length, and that the memory has not been freed"
	case e.Errno == errNoMemory:
		return "there is not enough memory", "raise the memory limit of the cgroup, or use smaller buffers"
	case e.Errno == errFault:
		return "a page could not be had: it lies past the end of its file, or the huge pages have run out",
			"size the file before mapping it, or raise vm.nr_hugepages"
	}
	return "the kernel refused the range", "check the call's result, and see madvise(2) for this error"
}
