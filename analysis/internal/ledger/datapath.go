package ledger

import (
	"iter"
	"maps"
	"time"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// GroupKey says which data-path faults are summed up together.
type GroupKey struct {
	Site, Comm string // both "" once there are too many groups
	Kind       trace.Kind
	Verb       trace.Verb
	Reason     Reason
	Setting    Setting
	process    *Process // only with ForgetEnded
}

// DatapathGroup sums up the data-path faults that have one key. Faults can be
// taken back, so it may have none.
type DatapathGroup struct {
	GroupKey
	Serial      uint64
	Faults      uint64
	Stall       time.Duration
	First, Last time.Duration
	Causes      Counts[trace.Cause]
	Buffers     uint64
	MoreBuffers bool // some buffers had too many other call sites to be among them

	// The rest describes the buffer that has most of the faults.
	most     uint64
	Buffer   *report.Identity
	Memory   string // where there is no buffer
	Line     string // of the call site
	PID, TID int
	Thread   string
}

// A faultSite is a call site, and the group that its faults go to, if they are data-path faults.
type faultSite struct {
	site  string
	group *DatapathGroup
}

// knownSite is kept beside a sample, to save the next fault of that sample the search.
type knownSite struct {
	*faultSite
	space  uint64 // its serial number
	stack  *trace.Stack
	reason Reason
	device string
}

// A hit counts the data-path faults of one faultSite on one buffer.
type hit struct {
	*faultSite
	faults uint64
}

type hits []hit

const maxHits = 16

func (h hits) callSites() []report.CallSite {
	sites := make([]report.CallSite, len(h))
	for i, hit := range h {
		sites[i] = report.CallSite{Site: hit.site, Faults: hit.faults}
	}
	return report.BusiestSites(sites)
}

// count returns how many faults from has now, or 0 if there is no room to count them.
func (h *hits) count(from *faultSite, s sign) (faults uint64, isNew bool) {
	for i := range *h {
		if hit := &(*h)[i]; hit.faultSite == from {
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

func (l *Ledger) countDatapath(p *Process, f *fault, b *Buffer, known *knownSite, s sign) {
	reason, device := reasonOf(f, b), ""
	if b != nil {
		device = b.ID.Device
	}
	if known.faultSite == nil || known.space != p.began || known.stack != f.stack || known.reason != reason || known.device != device {
		*known = knownSite{l.faultSiteOf(p, f, b, reason), p.began, f.stack, reason, device}
	}
	list := &p.hits
	if b != nil {
		list = &b.cpu.datapath.hits
	}
	faults, isNew := list.count(known.faultSite, s)
	group := known.group
	if group == nil {
		return
	}
	s.count(&group.Faults)
	group.Causes.add(f.cause, s)
	s.time(&group.Stall, f.duration)
	if s == minus {
		return
	}
	if group.Faults == 1 {
		group.First = f.time
	}
	group.First, group.Last = min(group.First, f.time), max(group.Last, f.time)
	if b != nil {
		group.Buffers += oneIf(isNew)
		group.MoreBuffers = group.MoreBuffers || faults == 0
	}
	if faults > group.most || group.most == 0 {
		group.most = max(1, faults)
		group.setExample(p, f, b)
	}
}

// setExample makes f the group's example, unless that is on the same memory already.
func (d *DatapathGroup) setExample(p *Process, f *fault, b *Buffer) {
	var id *report.Identity
	if b != nil {
		id = b.ID
	}
	if d.most > 1 && d.Buffer == id && d.PID == p.PID {
		return
	}
	d.Buffer, d.PID, d.TID, d.Thread = id, p.PID, int(f.tid), p.ThreadName(int(f.tid))
	d.Line = f.stack.CallSiteLine()
	d.Memory = "memory at " + report.Address(f.address).String()
	if m, ok := p.Mappings.At(f.address); ok && m.Value.Name != "" {
		d.Memory = m.Value.Name + " " + d.Memory
	}
}

// faultSiteOf returns one pointer for equal faultSites.
func (l *Ledger) faultSiteOf(p *Process, f *fault, b *Buffer, reason Reason) *faultSite {
	from := faultSite{site: l.sites.of(f.stack)}
	if report.IsDatapathFault(report.PhaseDatapath, b.Kind(), f.verb, f.code) {
		key := GroupKey{Site: from.site, Comm: p.Comm, Kind: b.Kind(), Verb: f.verb, Reason: reason, Setting: l.SettingOf(reason, p, b)}
		if l.ForgetEnded {
			key.process = p
		}
		from.group = l.groupOf(key)
	}
	if p.faultSites[from] == nil && len(p.faultSites) >= limits.Samples {
		from.site = ""
	}
	if p.faultSites == nil {
		p.faultSites = map[faultSite]*faultSite{}
	}
	if p.faultSites[from] == nil {
		p.faultSites[from] = new(from)
	}
	return p.faultSites[from]
}

func (l *Ledger) groupOf(key GroupKey) *DatapathGroup {
	if l.groups[key] == nil && len(l.groups) >= limits.Findings {
		l.Warn(limits.FindingsWarning)
		key.Site, key.Comm = "", ""
	}
	if l.groups[key] == nil {
		l.groups[key] = &DatapathGroup{GroupKey: key, Serial: l.Serial}
	}
	return l.groups[key]
}

// DatapathGroups yields the groups in no order.
func (l *Ledger) DatapathGroups() iter.Seq[*DatapathGroup] { return maps.Values(l.groups) }

func (l *Ledger) forgetGroups(p *Process) {
	maps.DeleteFunc(l.groups, func(key GroupKey, _ *DatapathGroup) bool { return key.process == p })
}

// callSites caches [trace.Stack.CallSite], which formats a stripped file's offset each time.
type callSites map[*trace.Stack]string

func (c *callSites) of(stack *trace.Stack) string {
	const maxStacks = 256 // it keeps them in memory
	site, ok := (*c)[stack]
	if !ok {
		if *c == nil || len(*c) >= maxStacks {
			*c = callSites{}
		}
		site = stack.CallSite()
		(*c)[stack] = site
	}
	return site
}
