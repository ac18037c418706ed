package sections

import (
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

func newBuffers(l *ledger.Ledger) section {
	on := ledger.Hooks{Event: func(event trace.Event, b *ledger.Buffer) {
		if _, named := event.(*trace.Buffer); named && b != nil && b.Serial == l.Serial {
			nameRole(l, b)
		}
	}}
	return section{on: on, fill: func(r *report.Report) {
		processes := l.Processes()
		var sums []report.Buffer
		for _, p := range processes {
			r.OtherFaults += p.Faults
			for i := range p.FoldedBuffers {
				sums = append(sums, report.Fold(nil, &p.FoldedBuffers[i])...) // a deep copy
			}
		}
		buffers, describer := l.Buffers(processes), l.NewDescriber()
		r.Buffers = append(make([]report.Buffer, 0, len(sums)+len(buffers)), sums...)
		for _, b := range buffers {
			r.Buffers = append(r.Buffers, describer.Describe(b))
		}
		for i := range r.Buffers {
			r.OtherFaults -= r.Buffers[i].Faults.Setup + r.Buffers[i].Faults.Datapath
		}
		if l.Scope.From > 0 || l.Scope.To > 0 {
			renumberLifetimes(r.Buffers)
		}
		r.Verbs = l.Verbs()
	}}
}
