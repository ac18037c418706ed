package ledger

import (
	"cmp"
	"slices"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// foldBuffer keeps only the counts of an ended buffer.
func (l *Ledger) foldBuffer(b *Buffer) {
	p := b.Process
	if !p.Shown {
		return
	}
	if p.isFolded {
		p = l.foldedProcess
	}
	described := l.folder.Describe(b)
	described.PID = p.PID
	l.foldInto(p, &described)
	if l.ForgetEnded {
		l.Warn(limits.RecentBuffersWarning)
	} else {
		l.Warn(limits.EndedBuffersWarning)
	}
}

func (l *Ledger) foldInto(p *Process, b *report.Buffer) {
	p.FoldedBuffers = report.Fold(p.FoldedBuffers, b)
	at := slices.IndexFunc(p.FoldedBuffers, func(sum report.Buffer) bool { return sum.Kind == b.Kind && sum.Device == b.Device })
	if at == len(l.folder.peaks[p]) {
		l.folder.peaks[p] = append(l.folder.peaks[p], runningPeak{})
	}
	p.FoldedBuffers[at].PeakBytes = l.folder.peaks[p][at].add(b.Began, b.Ended, cmp.Or(b.PeakBytes, b.Bytes))
}

// foldProcess keeps only the counts of an ended process.
func (l *Ledger) foldProcess(p *Process) {
	if l.byPID[p.PID] == p {
		delete(l.byPID, p.PID)
		l.latest = nil
	}
	delete(l.folder.peaks, p)
	if !p.listed() {
		return
	}
	if l.foldedProcess == nil {
		l.foldedProcess = &Process{Space: &Space{}, Shown: true, ended: true, MemlockLimit: trace.Unlimited}
		l.Warn(limits.EndedProcessesWarning)
	}
	sum := l.foldedProcess
	sum.Folded++
	sum.Faults += p.Faults
	sum.Stall += p.Stall
	sum.populateFaults += p.populateFaults
	sum.pinFaults += p.pinFaults
	for _, fold := range p.FoldedBuffers {
		fold.PID = 0
		l.foldInto(sum, &fold)
	}
	p.FoldedBuffers, p.isFolded = nil, true
}
