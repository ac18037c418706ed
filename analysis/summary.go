package analysis

import (
	"cmp"
	"maps"
	"slices"

	"qtrace/trace"
)

// Report returns the report on the events so far. It may be called at any
// time, and shares nothing with the Analyzer that later events would change.
func (a *Analyzer) Report() *Report {
	processes := a.shownProcesses()
	a.settleReuses(func(r *reuse) bool { return a.now-r.time >= reuseGrace })

	r := &Report{
		Schema:   Schema,
		Start:    a.session.start.Wall.Add(a.options.From),
		Duration: max(0, a.now-a.options.From),
		Scope:    Scope(newScope(a.options)),
		Verbs:    namedCounts[trace.Verb](a.verbs[:]),
		Stalls:   make([]Stall, 0, len(a.stalls)),
		Madvise:  listOf(a.madvise),
		Crashes:  make([]Crash, 0, len(a.crashes)),
		Findings: a.describeFindings(processes),
		Ranks:    []Rank{},
		Samples:  a.samples.describe(),
	}
	delete(r.Verbs, trace.VerbNone)
	r.Timeline = a.timeline.describe(r.Duration)
	r.ForkProtection = a.protection
	r.ForkProtection.Needed = map[trace.Answer]trace.Answer{trace.Yes: trace.No, trace.No: trace.Yes}[a.session.start.Host.CopyOnFork]
	a.session.describe(r)
	if a.samples.full {
		r.Warnings = append(r.Warnings, sampleLimit)
	}
	for _, stall := range a.stalls {
		r.Stalls = append(r.Stalls, stall.Stall)
		r.WorstStall = max(r.WorstStall, stall.Duration)
	}
	for _, crash := range a.crashes {
		r.Crashes = append(r.Crashes, crash.Crash)
	}

	r.Processes = make([]Process, 0, len(processes))
	for _, p := range processes {
		r.Processes = append(r.Processes, a.describeProcess(p))
		r.OtherFaults += p.faults
		r.Stall += p.stall
	}
	r.Buffers = a.describeBuffers(processes)
	for i := range r.Buffers {
		r.OtherFaults -= r.Buffers[i].Faults.Setup + r.Buffers[i].Faults.Datapath
	}
	return r
}

// shownProcesses returns the processes of the report, in order of appearance.
func (a *Analyzer) shownProcesses() []*process {
	processes := slices.Collect(a.endedProcesses.all)
	for _, p := range a.byPID {
		if !p.ended {
			processes = append(processes, p)
		}
	}
	if a.foldedProcess != nil {
		processes = append(processes, a.foldedProcess)
	}
	processes = slices.DeleteFunc(processes, func(p *process) bool { return !p.listed() })
	slices.SortFunc(processes, func(x, y *process) int { return cmp.Compare(x.serial, y.serial) })
	return processes
}

func (a *Analyzer) describeBuffers(processes []*process) []Buffer {
	buffers := slices.DeleteFunc(slices.Collect(a.endedBuffers.all), func(b *buffer) bool { return !b.process.shown })
	var folds []*Buffer
	for _, p := range processes {
		folds = append(folds, p.foldedBuffers...)
		for b := p.live; b != nil; b = b.next {
			if b.shown {
				buffers = append(buffers, b)
			}
		}
	}
	slices.SortFunc(buffers, func(x, y *buffer) int { return cmp.Compare(x.serial, y.serial) })

	described := make([]Buffer, 0, len(folds)+len(buffers))
	for _, fold := range folds {
		described = append(described, cloneBuffer(fold))
	}
	for _, b := range buffers {
		described = append(described, a.describeBuffer(b))
	}
	return described
}

func cloneBuffer(b *Buffer) Buffer {
	clone := *b
	clone.Verbs, clone.Causes = maps.Clone(b.Verbs), maps.Clone(b.Causes)
	clone.CallSites, clone.Madvise = listOf(b.CallSites), listOf(b.Madvise)
	return clone
}

func (a *Analyzer) describeBuffer(b *buffer) Buffer {
	shared := &a.sharedCounts
	cpu, datapath := b.faults()
	datapath.verbs[trace.VerbNone] = 0
	return Buffer{
		Identity: *b.id, Live: b.ended == 0, Pinned: b.wasPinned, DontFork: b.wasDontFork,
		Faults: PhaseCounts{Populate: b.populate.faults, Pin: b.pin.faults, Setup: cpu.setup, Datapath: datapath.faults},
		Verbs:  sharedMap(&shared.verbs, datapath.verbs, datapath.verbs[:]), Causes: sharedMap(&shared.causes, cpu.causes, cpu.causes[:]),
		Host: a.session.start.Host.Name, Rank: a.session.start.Rank, Backing: b.backing,
		Stall: datapath.stall, WorstStall: datapath.worst, SetupTime: cpu.setupTime, PopulateTime: b.populate.time, PinTime: b.pin.time,
		CreatedAt: a.siteOf(b.stack), CallSites: datapath.hits.callSites(), Madvise: listOf(b.madvise),
		Residency: a.describeResidency(b), PageMap: a.pageMap(b),
	}
}

// sharedCounts lets buffers with equal counts share one map, which would otherwise be half of a report's size.
type sharedCounts struct {
	verbs  map[[verbCount]uint64]map[trace.Verb]uint64
	causes map[[causeCount]uint64]map[trace.Cause]uint64
}

func sharedMap[A comparable, K ~uint8](known *map[A]map[K]uint64, key A, counts []uint64) map[K]uint64 {
	if *known == nil || len(*known) >= maxSharedCounts {
		*known = map[A]map[K]uint64{}
	}
	if (*known)[key] == nil {
		(*known)[key] = namedCounts[K](counts)
	}
	return (*known)[key]
}

const maxSharedCounts = 1 << 10

// namedCounts turns counts that an enum indexes into a map without the zeros.
func namedCounts[K ~uint8](counts []uint64) map[K]uint64 {
	named := map[K]uint64{}
	for i, count := range counts {
		if count > 0 {
			named[K(i)] = count
		}
	}
	return named
}
