package top

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

// figures is one line of the table: a process, or one of its buffers.
type figures struct {
	name     string
	pid      int
	size     uint64 // of a buffer
	queues   uint64 // of a process
	datapath uint64
	faults   uint64
	stall    time.Duration // in data-path faults
	pinned   uint64
	findings []report.Finding // most severe first

	held, registrations uint64 // objects of a process: now, and made so far
	deviceFaults        uint64
	// Rates are per second, since the snapshot before.
	datapathRate, faultRate, registerRate, deviceRate float64
}

type process struct {
	figures
	workload trace.Workload
	buffers  []*buffer
	owners   []*report.Owner // those that hold most first
}

type buffer struct {
	figures
	id          report.Identity
	queue, live bool
}

// A snapshot is the traced processes at one moment.
type snapshot struct {
	report    *report.Report
	taken     time.Time
	processes []*process
	total     datapathCount // of ended processes too
	rate      float64       // of total.faults
}

// datapathCount sums up the faults that the rule datapath-fault covers.
type datapathCount struct {
	faults uint64
	stall  time.Duration
}

// counts has the data-path faults of each live process, and of all that there were.
type counts struct {
	byPID map[int]datapathCount
	total datapathCount
}

func (c counts) clone() counts { return counts{maps.Clone(c.byPID), c.total} }

func takeSnapshot(r *report.Report, counts counts, now time.Time) *snapshot {
	s := &snapshot{report: r, taken: now, total: counts.total}
	byPID := map[int]*process{}
	for _, p := range r.Processes {
		if p.Live {
			own := counts.byPID[p.PID]
			byPID[p.PID] = &process{workload: p.Workload, figures: figures{
				name: p.Comm, pid: p.PID, faults: p.Faults, datapath: own.faults, stall: own.stall,
			}}
			s.processes = append(s.processes, byPID[p.PID])
		}
	}
	for i := range r.Owners {
		if p := byPID[r.Owners[i].PID]; p != nil {
			p.addOwner(&r.Owners[i])
		}
	}
	type bufferKey struct {
		pid  int
		name string
	}
	findings := map[bufferKey][]report.Finding{}
	for _, f := range r.Findings {
		if p := byPID[f.PID]; p != nil {
			p.findings = append(p.findings, f)
			key := bufferKey{f.PID, f.Buffer}
			findings[key] = append(findings[key], f)
		}
	}
	for i := range r.Buffers {
		b := &r.Buffers[i]
		p := byPID[b.PID]
		// A buffer that has ended stays only to account for its faults.
		if p == nil || !b.Live && b.DatapathFaults() == 0 {
			continue
		}
		row := &buffer{id: b.Identity, queue: b.Kind.IsQueue(), live: b.Live, figures: figures{
			name: b.String(), size: report.PeakBytes([]*report.Buffer{b}), datapath: b.DatapathFaults(), faults: b.Faults.Datapath + b.Faults.Setup, pinned: b.PinnedBytes(),
			deviceFaults: b.DeviceFaults,
		}}
		row.findings = findings[bufferKey{b.PID, row.name}]
		if !b.Live {
			row.name += " (ended)"
		}
		if row.datapath > 0 {
			row.stall = b.Stall
		}
		p.pinned += row.pinned
		if b.Live && row.queue {
			p.queues++
		}
		p.buffers = append(p.buffers, row)
	}
	return s
}

// measure fills in the rates since an earlier snapshot.
func (s *snapshot) measure(earlier *snapshot) {
	seconds := s.taken.Sub(earlier.taken).Seconds()
	if seconds <= 0 {
		return
	}
	rate := func(now, then uint64) float64 { return float64(now-min(now, then)) / seconds }
	s.rate = rate(s.total.faults, earlier.total.faults)
	processes, buffers := map[int]figures{}, map[report.Identity][]figures{}
	for _, p := range earlier.processes {
		processes[p.pid] = p.figures
		for _, b := range p.buffers {
			buffers[b.id] = append(buffers[b.id], b.figures)
		}
	}
	since := func(now *figures, then figures) {
		now.datapathRate, now.faultRate = rate(now.datapath, then.datapath), rate(now.faults, then.faults)
		now.registerRate, now.deviceRate = rate(now.registrations, then.registrations), rate(now.deviceFaults, then.deviceFaults)
	}
	for _, p := range s.processes {
		since(&p.figures, processes[p.pid])
		for _, b := range p.buffers {
			// A queue that is made again may get the same number and address. Reports
			// list buffers in order of appearance, which pairs each with itself.
			var then figures
			if same := buffers[b.id]; len(same) > 0 {
				then, buffers[b.id] = same[0], same[1:]
			}
			since(&b.figures, then)
		}
	}
}

// rules names the rules that fired, most severe first.
func (f *figures) rules() string {
	var rules []string
	for _, finding := range f.findings {
		if !slices.Contains(rules, finding.Rule) {
			rules = append(rules, finding.Rule)
		}
	}
	return strings.Join(rules, ", ")
}

func (f *figures) severity() report.Severity {
	if len(f.findings) == 0 {
		return 0
	}
	return f.findings[0].Severity
}

func (p *process) label() string { return p.name + " " + strconv.Itoa(p.pid) }
