package analysis

import (
	"slices"
	"time"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// A remedy is the fix for one way in which memory comes to fault.
type remedy uint8

const (
	remedyTouch remedy = iota
	remedyPopulate
	remedyPopulateBeforePin
	remedyWRID
	remedyFork
	remedyLock
	remedyNUMA
)

var remedies = [...]string{
	remedyTouch: "write to every page of this memory before the data path does, or call mlockall(MCL_CURRENT | MCL_FUTURE) at start-up",
	remedyPopulate: "map the ring with MAP_POPULATE, or write to each of its pages before use; " +
		"mlockall(MCL_CURRENT | MCL_FUTURE) at start-up does that for a provider's rings",
	remedyPopulateBeforePin: "the ring was pinned read-only before it was written: map it with MAP_POPULATE (hns does from rdma-core 64.0), " +
		"or call mlockall(MCL_CURRENT | MCL_FUTURE) before creating queues",
	remedyWRID: "malloc and calloc leave fresh pages untouched, and the compiler turns the provider's malloc plus memset back into calloc: " +
		"run with MALLOC_PERTURB_=255, which makes glibc write them, or build the provider with -fno-builtin-malloc",
	remedyFork: "a fork write-protected this memory: start children with posix_spawn or vfork, or madvise it MADV_POPULATE_WRITE after each fork",
	remedyLock: "the page had to be read in: keep it in memory with mlock, or call mlockall(MCL_CURRENT | MCL_FUTURE) at start-up",
	remedyNUMA: "NUMA balancing unmapped the page to see who uses it: run under numactl --membind, or set kernel.numa_balancing=0",
}

func remedyFor(f *fault, b *buffer) remedy {
	protected := f.cause == trace.CauseWriteProtect || f.cause == trace.CauseCopyOnWrite
	switch {
	case f.cause == trace.CauseNUMA:
		return remedyNUMA
	case f.cause == trace.CauseSwap || f.cause == trace.CauseFile && !b.kind().IsQueue():
		return remedyLock
	case f.cause == trace.CauseWriteProtect && b.kind().IsQueue() && b.wasPinned:
		return remedyPopulateBeforePin // a fork leaves pinned pages writable
	case protected && f.afterFork:
		return remedyFork
	case b.kind() == trace.KindWRID:
		return remedyWRID
	case b.kind().IsQueue():
		return remedyPopulate
	}
	return remedyTouch
}

// datapathFinding sums up the faults that one call site took in one verb on
// buffers of one kind. Its message is put off until a report wants it.
type datapathFinding struct {
	key     findingKey
	serial  uint64
	faults  uint64
	stall   time.Duration
	causes  [causeCount]uint64
	buffers int

	// The rest describes the buffer that has most of the faults.
	most     uint64
	id       *Identity
	memory   string // where there is no buffer
	pid, tid int
	thread   string
}

type datapathFindings map[findingKey]*datapathFinding

// A hit counts the data-path faults of one call site on one buffer. It also
// spares the next fault with the same stack the search for its finding.
type hit struct {
	stack   *trace.Stack
	site    string
	verb    trace.Verb
	remedy  remedy
	faults  uint64
	finding *datapathFinding // nil where the faults are no finding
}

type hits []hit

const maxHits = 16

func (h hits) callSites() []CallSite {
	sites := make([]CallSite, len(h))
	for i, hit := range h {
		sites[i] = CallSite{hit.site, hit.faults}
	}
	return busiestSites(sites)
}

// isDatapathFault reports whether a fault in that phase is a finding.
func isDatapathFault(f *fault, b *buffer) bool {
	return !f.code && (f.verb != trace.VerbNone || b.kind().IsQueue())
}

func (a *Analyzer) countDatapath(p *process, f *fault, b *buffer, s sign) {
	hit := a.hitFor(p, f, b)
	s.count(&hit.faults)
	found := hit.finding
	if found == nil {
		return
	}
	s.count(&found.faults)
	s.count(&found.causes[f.cause])
	s.time(&found.stall, f.duration)
	if s == plus && hit.faults > found.most {
		found.most = hit.faults
		found.point(p, f, b)
	}
}

// point makes f the finding's example, unless that is on the same memory already.
func (d *datapathFinding) point(p *process, f *fault, b *buffer) {
	var id *Identity
	if b != nil {
		id = b.id
	}
	if d.most > 1 && d.id == id && d.pid == p.pid {
		return
	}
	d.id, d.pid, d.tid, d.thread = id, p.pid, int(f.tid), p.threadName(int(f.tid))
	d.memory = "memory at " + Address(f.address).String()
	if m, ok := p.mappings.At(f.address); ok && m.Value.name != "" {
		d.memory = m.Value.name + " " + d.memory
	}
}

func (a *Analyzer) hitFor(p *process, f *fault, b *buffer) *hit {
	list := &p.hits
	if b != nil {
		list = &b.cpu.datapath.hits
	}
	remedy := remedyFor(f, b)
	for i := range *list {
		if h := &(*list)[i]; h.stack == f.stack && h.verb == f.verb && h.remedy == remedy {
			return h
		}
	}
	site := a.siteOf(f.stack)
	if at := slices.IndexFunc(*list, func(h hit) bool { return h.site == site && h.verb == f.verb && h.remedy == remedy }); at >= 0 {
		(*list)[at].stack = f.stack
		return &(*list)[at]
	}
	fresh := hit{stack: f.stack, site: site, verb: f.verb, remedy: remedy}
	if isDatapathFault(f, b) {
		key := a.keyOf(RuleDatapathFault, p, site, b.kind(), remedies[remedy])
		key.verb = f.verb
		fresh.finding = a.datapathFinding(key)
	}
	if len(*list) == maxHits {
		return &fresh
	}
	if b != nil && fresh.finding != nil {
		fresh.finding.buffers++
	}
	*list = append(*list, fresh)
	return &(*list)[len(*list)-1]
}

func (a *Analyzer) datapathFinding(key findingKey) *datapathFinding {
	found := entryFor(a, a.datapath, &key)
	if found == nil {
		if a.datapath == nil {
			a.datapath = datapathFindings{}
		}
		found = &datapathFinding{key: key, serial: a.serial}
		a.datapath[key] = found
	}
	return found
}

func (d *datapathFinding) describe() *finding {
	found := &finding{serial: d.serial, Finding: Finding{
		Rule: RuleDatapathFault, Severity: d.key.severity, Fix: d.key.fix, Count: d.faults,
		PID: d.pid, TID: d.tid, CallSite: d.key.site, Kind: d.key.kind, Verb: d.key.verb,
	}}
	text := d.memory
	if d.id != nil {
		found.Buffer = d.id.String()
		text = found.Buffer
	}
	if d.buffers > 1 {
		text += " and " + layout.Count(d.buffers-1) + " more"
	}
	text += ": " + d.countByCause()
	if d.key.verb != trace.VerbNone {
		text += " in " + d.key.verb.String()
	}
	if d.key.site != "" {
		text += " from " + d.key.site
	}
	text += " on " + threadOf(d.thread, d.tid)
	if d.stall > 0 {
		text += ", stalling it " + layout.Duration(d.stall)
	}
	found.Message = text
	return found
}

func (d *datapathFinding) countByCause() string {
	most := slices.Max(d.causes[:])
	switch cause := trace.Cause(slices.Index(d.causes[:], most)); {
	case cause == trace.CauseUnknown:
		return layout.Plural(d.faults, "fault")
	case most < d.faults:
		return layout.Plural(d.faults, "fault") + ", mostly " + cause.String() + ","
	default:
		return layout.Plural(d.faults, cause.String()+" fault")
	}
}
