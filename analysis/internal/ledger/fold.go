package ledger

import (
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
	p.FoldedBuffers = report.Fold(p.FoldedBuffers, &described)
	l.Warn(limits.EndedBuffersWarning)
}

// foldProcess keeps only the counts of an ended process.
func (l *Ledger) foldProcess(p *Process) {
	if l.byPID[p.PID] == p {
		delete(l.byPID, p.PID)
		l.latest = nil
	}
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
		sum.FoldedBuffers = report.Fold(sum.FoldedBuffers, &fold)
	}
	p.FoldedBuffers, p.isFolded = nil, true
}
