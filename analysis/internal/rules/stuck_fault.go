package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var fixStuckFault = findings.NewRemedy("answer-the-fault",
	"find what must supply the page (a userfaultfd monitor, a file server, swap; /proc/PID/task/TID/stack shows which), "+
		"or populate and lock the memory before the data path uses it")

func init() { register(report.RuleStuckFault, newStuckFault) }

// A stuckFault is the latest that is known of one thread's long fault.
type stuckFault struct {
	*trace.Wait
	process *ledger.Process
	buffer  *ledger.Buffer
}

func newStuckFault(l *ledger.Ledger, out findings.Sink) hooks {
	lasting := map[int]stuckFault{} // by thread
	return hooks{
		on: ledger.Hooks{
			Event: func(event trace.Event, b *ledger.Buffer) {
				e, ok := event.(*trace.Wait)
				if !ok {
					return
				}
				delete(lasting, e.TID)
				if e.Over || b == nil && e.Verb == trace.VerbNone || !l.Keeps(b, e.Verb) {
					return
				}
				if stuck := (stuckFault{e, l.Process(e.PID), b}); e.Final {
					stuck.fire(out)
				} else {
					lasting[e.TID] = stuck
				}
			},
			ProcessEnded: func(p *ledger.Process) {
				maps.DeleteFunc(lasting, func(_ int, stuck stuckFault) bool { return stuck.process == p })
			},
		},
		judge: func(draft findings.Sink) {
			for _, tid := range slices.Sorted(maps.Keys(lasting)) {
				lasting[tid].fire(draft)
			}
		},
	}
}

func (s stuckFault) fire(out findings.Sink) {
	entry := out.Record(findings.Firing{
		Process: s.process, Head: s.Header, Buffer: s.buffer, Stack: s.Stack, Remedy: fixStuckFault,
		Weight: uint64(max(s.Duration, 0)), Lost: s.Duration, Message: s.message,
		Repeats: func(count uint64) string { return layout.Plural(count, "thread") },
	})
	if entry == nil {
		return
	}
	entry.Verb = cmp.Or(entry.Verb, s.Verb)
	if s.Final {
		out.Notify(0)
	}
}

func (s stuckFault) message() string {
	memory := "memory at " + report.Address(s.Address).String()
	if s.buffer != nil {
		memory = s.buffer.Name()
	} else if s.Mapping != "" {
		memory = s.Mapping + " " + memory
	}
	text := fmt.Sprintf("%s: a fault has not ended after %s or more", memory, layout.Duration(s.Duration))
	if s.Verb != trace.VerbNone {
		text += " in " + s.Verb.String()
	}
	if site := s.Stack.CallSite(); site != "" {
		text += " from " + site
	}
	return text + " on " + threadOf(s.process.ThreadName(s.TID), s.TID)
}
