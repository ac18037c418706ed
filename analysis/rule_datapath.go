package analysis

import (
	"slices"
	"time"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// datapathFinding sums up the faults that one call site took in one verb on
// buffers of one kind. Its message is put off until a report wants it.
type datapathFinding struct {
	key       findingKey
	serial    uint64
	faults    uint64
	stall     time.Duration
	causes    [causeCount]uint64
	buffers   uint64
	uncounted bool // some buffers had too many other call sites to be among them

	// The rest describes the buffer that has most of the faults.
	most     uint64
	id       *Identity
	memory   string // where there is no buffer
	pid, tid int
	thread   string
}

type datapathFindings map[findingKey]*datapathFinding

// An origin is a call site, and the finding that its data-path faults go to, if any.
type origin struct {
	site    string
	finding *datapathFinding
}

// knownOrigin is kept beside a sample, to spare the next fault like it the search.
type knownOrigin struct {
	*origin
	space  uint64 // its serial number
	stack  *trace.Stack
	remedy remedy
}

// A hit counts the data-path faults of one origin on one buffer.
type hit struct {
	*origin
	faults uint64
}

type hits []hit

const maxHits = 16

func (h hits) callSites() []CallSite {
	sites := make([]CallSite, len(h))
	for i, hit := range h {
		sites[i] = CallSite{Site: hit.site, Faults: hit.faults}
	}
	return busiestSites(sites)
}

// count returns how many faults from has now, or 0 if there is no room to count them.
func (h *hits) count(from *origin, s sign) (faults uint64, isNew bool) {
	for i := range *h {
		if hit := &(*h)[i]; hit.origin == from {
			s.count(&hit.faults)
			return hit.faults, false
		}
	}
	if len(*h) == maxHits || s == minus {
		return 0, false
	}
	*h = append(*h, hit{from, 1})
	return 1, true
}

// isDatapathFault reports whether a fault in that phase is a finding.
func isDatapathFault(f *fault, b *buffer) bool {
	return !f.code && (f.verb != trace.VerbNone || b.kind().IsQueue())
}

func (a *Analyzer) countDatapath(p *process, f *fault, b *buffer, known *knownOrigin, s sign) {
	if remedy := remedyFor(f, b); known.origin == nil || known.space != p.began || known.stack != f.stack || known.remedy != remedy {
		*known = knownOrigin{a.originOf(p, f, b, remedy), p.began, f.stack, remedy}
	}
	list := &p.hits
	if b != nil {
		list = &b.cpu.datapath.hits
	}
	faults, isNew := list.count(known.origin, s)
	found := known.finding
	if found == nil {
		return
	}
	s.count(&found.faults)
	s.count(&found.causes[f.cause])
	s.time(&found.stall, f.duration)
	if s == minus {
		return
	}
	if b != nil {
		found.buffers += one(isNew)
		found.uncounted = found.uncounted || faults == 0
	}
	if faults > found.most || found.most == 0 {
		found.most = max(1, faults)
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

// originOf returns one pointer for equal origins.
func (a *Analyzer) originOf(p *process, f *fault, b *buffer, remedy remedy) *origin {
	from := origin{site: a.siteOf(f.stack)}
	if isDatapathFault(f, b) {
		key := a.keyOf(RuleDatapathFault, p, from.site, b.kind(), remedies[remedy])
		key.verb = f.verb
		from.finding = a.datapathFinding(key)
	}
	if p.origins[from] == nil && len(p.origins) >= maxSamples {
		from.site = ""
	}
	if p.origins == nil {
		p.origins = map[origin]*origin{}
	}
	if p.origins[from] == nil {
		p.origins[from] = new(from)
	}
	return p.origins[from]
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
	if d.uncounted {
		text += " and others"
	} else if d.buffers > 1 {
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
