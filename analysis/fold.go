package analysis

import (
	"cmp"
	"slices"

	"qtrace/trace"
)

// foldBuffer keeps only the counts of an ended buffer.
func (a *Analyzer) foldBuffer(b *buffer) {
	p := b.process
	if !p.shown {
		return
	}
	if p.foldedAway {
		p = a.foldedProcess
	}
	described := a.describeBuffer(b)
	p.foldedBuffers = foldInto(p.foldedBuffers, p.pid, &described)
	a.session.warnings.add(bufferLimit)
}

// foldInto adds b to the entry for its device and kind.
func foldInto(folds []*Buffer, pid int, b *Buffer) []*Buffer {
	at := slices.IndexFunc(folds, func(fold *Buffer) bool { return fold.Kind == b.Kind && fold.Device == b.Device })
	if at < 0 {
		at, folds = len(folds), append(folds, &Buffer{
			Identity: Identity{PID: pid, Kind: b.Kind, Object: b.Object, Device: b.Device, Source: b.Source},
			Verbs:    map[trace.Verb]uint64{}, Causes: map[trace.Cause]uint64{},
			Host: b.Host, Rank: b.Rank, Backing: b.Backing,
		})
	}
	fold := folds[at]
	fold.Folded += max(1, b.Folded)
	fold.Bytes += b.Bytes
	fold.Pinned, fold.DontFork = fold.Pinned || b.Pinned, fold.DontFork || b.DontFork
	fold.Faults.Add(b.Faults)
	addCounts(fold.Verbs, b.Verbs)
	addCounts(fold.Causes, b.Causes)
	fold.Stall += b.Stall
	fold.WorstStall = max(fold.WorstStall, b.WorstStall)
	fold.SetupTime += b.SetupTime
	fold.PopulateTime += b.PopulateTime
	fold.PinTime += b.PinTime
	fold.CallSites = busiestSites(append(fold.CallSites, b.CallSites...))
	for _, call := range b.Madvise {
		(*adviceTotals)(&fold.Madvise).add(call)
	}
	return folds
}

func addCounts[K comparable](total, more map[K]uint64) {
	for key, count := range more {
		total[key] += count
	}
}

const maxCallSites = 4

// busiestSites sums up repeats and keeps the first few, in place.
func busiestSites(sites []CallSite) []CallSite {
	distinct := sites[:0]
	for _, site := range sites {
		if at := slices.IndexFunc(distinct, func(other CallSite) bool { return other.Site == site.Site }); at >= 0 {
			distinct[at].Faults += site.Faults
		} else if site.Site != "" && site.Faults > 0 {
			distinct = append(distinct, site)
		}
	}
	slices.SortStableFunc(distinct, func(a, b CallSite) int { return cmp.Compare(b.Faults, a.Faults) })
	return distinct[:min(len(distinct), maxCallSites)]
}

// foldProcess keeps only the counts of an ended process.
func (a *Analyzer) foldProcess(p *process) {
	if a.byPID[p.pid] == p {
		delete(a.byPID, p.pid)
		a.latest = nil
	}
	if !p.listed() {
		return
	}
	if a.foldedProcess == nil {
		a.foldedProcess = &process{space: &space{}, shown: true, ended: true, memlockLimit: trace.Unlimited}
		a.session.warnings.add(processLimit)
	}
	sum := a.foldedProcess
	sum.folded++
	sum.faults += p.faults
	sum.stall += p.stall
	sum.populateFaults += p.populateFaults
	sum.pinFaults += p.pinFaults
	for _, fold := range p.foldedBuffers {
		sum.foldedBuffers = foldInto(sum.foldedBuffers, 0, fold)
	}
	p.foldedBuffers, p.foldedAway = nil, true
}
