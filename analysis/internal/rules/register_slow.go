package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

const (
	slowRegistration = 100 * time.Millisecond
	// coldShare: a fault costs ten times or more what it does to pin a page that is
	// there, so the faults take most of a pin if one page in this many is absent.
	coldShare = 8
	// faultAround is the bytes that one read fault maps of a file, by the kernel's default.
	faultAround = 64 << 10
	// Fewer faults than these explain a slow call only if they had to wait. Otherwise the thread, or its virtual CPU, did not run.
	manyFaults    = 1 << 10
	manyHugeBytes = 32 << 20
)

var (
	fixPopulateFirst = findings.NewRemedy("populate-before-register", "fault the memory in beforehand, where nothing waits for it: with MAP_POPULATE, "+
		"with MADV_POPULATE_WRITE, or by writing to each page, which several threads can share")
	fixPopulateHuge = findings.NewRemedy("populate-or-huge-pages", "fault the memory in beforehand, where nothing waits for it (MAP_POPULATE, MADV_POPULATE_WRITE), "+
		"or take fewer faults: align it to a huge page and give it MADV_HUGEPAGE")
)

var waitsOfAFault = []trace.Reason{trace.ReasonIO, trace.ReasonUserfault, trace.ReasonReclaim, trace.ReasonCompaction}

func init() { register(report.RuleRegisterSlow, newRegisterSlow) }

func newRegisterSlow(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{Called: func(c *ledger.Call) {
		registers := c.Action == trace.ActionRegister || c.Action == trace.ActionReregister
		if !registers || c.Duration < slowRegistration || c.Errno != 0 || c.Killed || c.DMABuf || !l.KeepsObject(c.Object, c.Device) {
			return
		}
		cold, remedy := wasCold(l, c)
		if !cold {
			return
		}
		f := findings.Firing{Process: c.Process, Head: c.Header, Stack: c.Stack, Remedy: remedy, Weight: uint64(c.Duration), Lost: c.Duration}
		if c.Held != nil {
			f.Buffer = c.Held.Buffer
		}
		f.Message = func() string {
			text := fmt.Sprintf("registering %s%s%s", extent(c.Range), onDevice(c.Device), whereVia(c.Process, c.Stack, c.TID))
			if c.Unfinished {
				return fmt.Sprintf("%s had taken %s and %s when the trace ended", text, layout.Duration(c.Duration), layout.Plural(c.Faults, "fault"))
			}
			return fmt.Sprintf("%s took %s, of which %s went to pin it, with %s", text,
				layout.Duration(c.Duration), layout.Duration(c.PinTime), layout.Plural(c.PinFaults, "fault"))
		}
		out.Fire(f)
	}}}
}

// wasCold reports whether faults took most of a registration's time, and which fix fits its memory.
func wasCold(l *ledger.Ledger, c *ledger.Call) (bool, findings.Remedy) {
	bytes := l.Pages(c.Range).Bytes()
	at, _ := c.Process.Mappings.At(c.Start)
	mapping, host := at.Value, &l.Session.Start.Host
	isFile := strings.HasPrefix(mapping.Name, "/")
	// A page table of 8-byte entries maps one transparent huge page.
	hugePage := l.PageSize * l.PageSize / 8
	mayBeHuge := host.THP == "always" || host.THP == "madvise"
	remedy := fixPopulateFirst
	if mayBeHuge && !isFile && !mapping.Shared && mapping.HugePage == 0 && bytes >= 2*hugePage {
		remedy = fixPopulateHuge
	}
	switch {
	case c.Unfinished: // its pin has not said how far it got
		return c.Faults >= manyFaults, remedy
	case 2*c.PinTime < c.Duration || c.PinFaults == 0 || c.Delay.Reason == trace.ReasonLock:
		return false, remedy
	case slices.Contains(waitsOfAFault, c.Delay.Reason):
		return true, fixPopulateFirst
	}
	covers := func(bytesPerFault, share uint64) bool { return c.PinFaults >= bytes/share/bytesPerFault }
	switch {
	case mapping.HugePage != 0:
		return bytes >= manyHugeBytes && covers(mapping.HugePage, coldShare), remedy
	case c.PinFaults >= manyFaults && (covers(l.PageSize, coldShare) || isFile && covers(max(faultAround, l.PageSize), 2)):
		return true, remedy
	}
	// So few faults may also be stray small pages in memory that was there, so they must cover much more.
	return mayBeHuge && bytes >= manyHugeBytes && covers(hugePage, 2), fixPopulateFirst
}

func onDevice(device string) string {
	if device == "" {
		return ""
	}
	return " on " + device
}

// whereVia is where, with the libraries between the call site and libibverbs.
func whereVia(p *ledger.Process, stack *trace.Stack, tid int) string {
	return withinVia(stack) + where(p, nil, tid)
}

func withinVia(stack *trace.Stack) string {
	if via := stack.Via(); via != "" {
		return within(stack) + " (through " + via + ")"
	}
	return within(stack)
}
