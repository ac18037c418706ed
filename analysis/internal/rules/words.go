package rules

import (
	"fmt"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// The words that messages share.

func threadOf(name string, tid int) string {
	if name == "" {
		return fmt.Sprintf("thread %d", tid)
	}
	return fmt.Sprintf("thread %s %d", name, tid)
}

// where gives " in SITE on THREAD", without the parts that are not known.
func where(p *ledger.Process, stack *trace.Stack, tid int) string {
	text := within(stack)
	if tid != 0 {
		text += " on " + threadOf(p.ThreadName(tid), tid)
	}
	return text
}

func within(stack *trace.Stack) string {
	if site := stack.CallSite(); site != "" {
		return " in " + site
	}
	return ""
}

// introduce names b and says where it came from.
func introduce(b *ledger.Buffer) string {
	made := "created"
	if b.ID.Kind == trace.KindMR || b.ID.Kind == trace.KindDEVX {
		made = "registered"
	}
	switch site := within(b.Stack); {
	case site != "":
		return b.Name() + " (" + made + site + ")"
	case b.Found:
		return b.Name() + " (" + made + " before the trace)"
	}
	return b.Name()
}

func extent(r trace.Range) string {
	return layout.Bytes(max(r.Start, r.End)-r.Start) + " at " + report.Address(r.Start).String()
}
