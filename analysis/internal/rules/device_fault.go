package rules

import (
	"fmt"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/internal/spans"
	"qtrace/report"
	"qtrace/trace"
)

var (
	fixPrefetch = findings.NewRemedy("prefetch",
		"prefetch the range before the device uses it: ibv_advise_mr with IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE (PREFETCH if it is only read) "+
			"and IBV_ADVISE_MR_FLAG_FLUSH; or register it without IBV_ACCESS_ON_DEMAND. Writing to the pages after the registration is not enough")
	fixPrefetchAgain = findings.NewRemedy("prefetch-again",
		"leave the pages in place while the device uses them, or prefetch them again afterwards with ibv_advise_mr")
	fixForkOnDemand = findings.NewRemedy("dontfork-on-demand",
		"mark the range MADV_DONTFORK or start the child with posix_spawn, or prefetch it again after the fork with ibv_advise_mr")
	fixKeepMapped = findings.NewRemedy("map-for-the-device",
		"keep the range mapped, with the access that the registration has, until the work requests on it are complete")
)

func init() { register(report.RuleDeviceFault, newDeviceFault) }

// takenPages has the pages of a registration that the device has lost and not yet got back.
type takenPages struct{ spans.Map[*trace.Invalidation] }

// maxTaken bounds the ranges of one registration. A fault on one that is forgotten counts as a first fault.
const maxTaken = 1024

func newDeviceFault(l *ledger.Ledger, out findings.Sink) hooks {
	return hooks{on: ledger.Hooks{
		Event: func(event trace.Event, b *ledger.Buffer) {
			switch e := event.(type) {
			case *trace.Invalidation:
				if b != nil {
					ledger.Ensure[takenPages](&b.State).add(e)
				}
			case *trace.DeviceFault:
				fault := deviceFault{e, b, giveBack(b, l.Pages(e.Range), e.Errno == 0)}
				if !e.Prefetch {
					fault.fire(l.Process(e.PID), out)
				}
			}
		},
		Deregistered: func(b *ledger.Buffer) {
			if taken := ledger.Find[takenPages](&b.State); taken != nil {
				*taken = takenPages{}
			}
		},
	}}
}

func (t *takenPages) add(e *trace.Invalidation) {
	if t.Len() >= maxTaken {
		*t = takenPages{}
	}
	t.Set(e.Range, e)
}

// giveBack returns what had taken any of the pages, or nil.
func giveBack(b *ledger.Buffer, pages trace.Range, succeeded bool) (cause *trace.Invalidation) {
	if b == nil {
		return nil
	}
	taken := ledger.Find[takenPages](&b.State)
	if taken == nil {
		return nil
	}
	for span := range taken.Within(pages) {
		cause = span.Value
		break
	}
	// A fault inside a range would split it. Past the limit the range stays whole.
	if succeeded && taken.Len() < maxTaken {
		taken.Delete(pages)
	}
	return cause
}

type deviceFault struct {
	*trace.DeviceFault
	buffer *ledger.Buffer      // may be nil
	after  *trace.Invalidation // may be nil
}

func (f deviceFault) fire(p *ledger.Process, out findings.Sink) {
	firing := findings.Firing{
		Process: p, Head: f.Header, Buffer: f.buffer, Remedy: f.remedy(), Weight: uint64(max(f.Duration, 0)), Message: f.message,
		Repeats: func(count uint64) string { return layout.Plural(count, "fault") },
	}
	if f.after != nil && f.after.Stack != nil {
		firing.Stack = f.after.Stack
	} else if f.buffer != nil {
		firing.Stack = f.buffer.Stack
	}
	out.Fire(firing)
}

func (f deviceFault) remedy() findings.Remedy {
	switch {
	case f.Errno == ledger.ErrFault || f.Errno == ledger.ErrPermission:
		return fixKeepMapped
	case f.after == nil:
		return fixPrefetch
	case f.after.Cause == trace.InvalidatedByFork:
		return fixForkOnDemand
	}
	return fixPrefetchAgain
}

func (f deviceFault) message() string {
	memory := "on-demand memory at " + report.Address(f.Start).String()
	if f.buffer != nil {
		memory = introduce(f.buffer)
	}
	pages := "pages that it had not used before"
	if f.after != nil {
		pages = "pages that " + f.after.By() + within(f.after.Stack) + " had taken from it"
	}
	if f.Errno != 0 {
		return fmt.Sprintf("%s: the device faulted on %s, and the kernel refused %s with %s", memory, pages, extent(f.Range), ledger.ErrnoName(f.Errno))
	}
	return fmt.Sprintf("%s: the device faulted on %s, and waited up to %s", memory, pages, layout.Duration(f.Duration))
}
