package ledger

import (
	"cmp"
	"slices"

	"qtrace/report"
	"qtrace/trace"
)

// Buffers returns the buffers that a report lists one by one, in order of
// appearance. processes is what [Ledger.Processes] returned.
func (l *Ledger) Buffers(processes []*Process) []*Buffer {
	buffers := slices.DeleteFunc(slices.Collect(l.endedBuffers.all), func(b *Buffer) bool { return !b.Process.Shown })
	for _, p := range processes {
		for b := range p.LiveBuffers {
			if b.shown {
				buffers = append(buffers, b)
			}
		}
	}
	slices.SortFunc(buffers, func(x, y *Buffer) int { return cmp.Compare(x.Serial, y.Serial) })
	return buffers
}

// A Describer gives buffers the form that they have in a report. It is part of
// the ledger because an ended buffer is folded in that form.
type Describer struct {
	ledger *Ledger
	sites  callSites
	verbs  sharedMaps[trace.Verb]
	causes sharedMaps[trace.Cause]
	peaks  map[*Process][]runningPeak // one for each of its FoldedBuffers
}

// NewDescriber returns a Describer, which has its own caches and changes nothing in l.
func (l *Ledger) NewDescriber() *Describer {
	return &Describer{ledger: l, verbs: sharedMaps[trace.Verb]{}, causes: sharedMaps[trace.Cause]{}, peaks: map[*Process][]runningPeak{}}
}

// Describe returns b as it is now.
func (d *Describer) Describe(b *Buffer) report.Buffer {
	l := d.ledger
	cpu := cmp.Or(b.cpu, &cpuFaults{})
	datapath := cmp.Or(cpu.datapath, &datapathFaults{})
	described := report.Buffer{
		Identity: *b.ID, Live: b.Ended == 0, Pinned: b.wasPinned, DontFork: b.WasDontFork,
		Unpinned: b.Ended == 0 && b.wasPinned && !b.PinnedNow(), Began: b.Serial, Ended: b.Ended,
		// Only the first release says nothing of page tables, and it read no DEVX command.
		Split:  b.ID.Kind == trace.KindDEVX && b.ID.Source == trace.SourceKernel && l.Session.Start.PageTables != trace.Unknown,
		Faults: report.PhaseCounts{Populate: b.populate.faults, Pin: b.pin.faults, Setup: cpu.setup, Datapath: datapath.faults},
		Verbs:  d.verbs.of(&datapath.verbs), Causes: d.causes.of(&cpu.causes),
		Host: l.Session.Start.Host.Name, Rank: l.Session.Start.Rank, Backing: b.Backing,
		Stall: datapath.stall, WorstStall: datapath.worst, SetupTime: cpu.setupTime, PopulateTime: b.populate.time, PinTime: b.pin.time,
		CreatedAt: d.sites.of(b.Stack), CallSites: datapath.hits.callSites(), Madvise: append([]report.Madvise{}, b.madvise...),
		Warmed: b.warmedPages(), LeftCold: b.leftCold(),
		Residency: l.describeResidency(b), PageMap: l.pageMap(b, cpu, datapath),
	}
	b.describeOnDemand(&described)
	return described
}

// sharedMaps lets buffers with equal counts share one map. The maps would otherwise be half of a report's size.
type sharedMaps[K ~uint8] map[fewCounts[K]]map[K]uint64

const maxSharedMaps = 1 << 10

func (s sharedMaps[K]) of(c *Counts[K]) map[K]uint64 {
	if c.more != nil {
		return c.Map()
	}
	shared := s[c.few]
	if shared == nil {
		if len(s) >= maxSharedMaps {
			clear(s)
		}
		shared = c.Map()
		s[c.few] = shared
	}
	return shared
}
