package analysis

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// Merger merges reports, one at a time. The zero value is ready for use.
type Merger struct {
	first  *Report
	traces int
	sum    Report
	end    time.Time

	incomplete, warnings sharedRemarks
	devices              map[Device]bool
	foldedBuffers        []*Buffer
	foldedProcesses      Process
	findings             map[findingKey]*mergedFinding
	moments              []moment
	samples              samples
	stacks               map[string]*trace.Stack
}

// A moment is one bucket of one trace's timeline.
type moment struct {
	time time.Time
	Bucket
}

type mergedFinding struct {
	Finding // of the trace that had most
	trace   string
	total   uint64
	traces  int
}

// Add merges in a report, which must not change afterwards.
func (m *Merger) Add(r *Report) {
	if m.traces++; m.traces == 1 {
		m.begin(r)
	}
	s, name := &m.sum, traceName(r)
	s.Complete = s.Complete && r.Complete
	s.Latency = s.Latency && r.Latency
	s.Hooks = max(s.Hooks, r.Hooks)
	s.Lost += r.Lost
	s.LostFaults += r.LostFaults
	s.OtherFaults += r.OtherFaults
	s.Stall += r.Stall
	s.WorstStall = max(s.WorstStall, r.WorstStall)
	if s.CommandStatus <= 0 {
		s.CommandStatus = max(s.CommandStatus, r.CommandStatus)
	}
	if s.Mode == trace.ModeList {
		s.Mode = r.Mode
	}
	if r.Start.Before(s.Start) {
		s.Start = r.Start
	}
	if end := r.Start.Add(r.Duration); end.After(m.end) {
		m.end = end
	}
	addCounts(s.Verbs, r.Verbs)
	for _, call := range r.Madvise {
		(*adviceTotals)(&s.Madvise).add(call)
	}
	s.ForkProtection.add(r.ForkProtection)
	m.incomplete.add(name, r.Incomplete...)
	m.warnings.add(name, r.Warnings...)
	if !sameScope(r.Scope, s.Scope) {
		m.warnings.add(name, "its report was narrowed in another way than the first")
	}
	m.addLists(r)
	m.addOwners(r)
	m.addFindings(r, name)
	m.addSamples(r)
}

func (m *Merger) begin(r *Report) {
	m.first, m.end = r, r.Start
	m.sum = Report{
		Schema: Schema, Complete: true, CommandStatus: -1, Version: r.Version, Mode: r.Mode, Latency: true, Start: r.Start,
		Host: r.Host, Rank: -1, Scope: r.Scope, Verbs: map[trace.Verb]uint64{},
		ForkProtection: ForkProtection{Needed: r.ForkProtection.Needed},
	}
	m.foldedProcesses = Process{Rank: -1, MemlockLimit: -1}
	m.devices, m.findings, m.stacks = map[Device]bool{}, map[findingKey]*mergedFinding{}, map[string]*trace.Stack{}
}

// traceName is "" for a report that is merged already, whose texts name their traces.
func traceName(r *Report) string {
	switch {
	case len(r.Ranks) > 0:
		return ""
	case r.Rank >= 0:
		return "rank " + strconv.Itoa(r.Rank)
	}
	return r.Host.Name
}

func (p *ForkProtection) add(other ForkProtection) {
	p.InForce, p.Requested = p.InForce || other.InForce, p.Requested || other.Requested
	p.Forks += other.Forks
	if p.Needed == trace.No || other.Needed == trace.Yes {
		p.Needed = other.Needed
	}
}

func (m *Merger) addLists(r *Report) {
	s := &m.sum
	if len(r.Ranks) == 0 {
		s.Ranks = append(s.Ranks, rankOf(r))
	}
	s.Ranks = append(s.Ranks, r.Ranks...)
	for _, device := range r.Devices {
		if !m.devices[device] {
			m.devices[device] = true
			s.Devices = append(s.Devices, device)
		}
	}
	for _, library := range r.Libraries {
		s.Libraries = appendNew(s.Libraries, library)
	}
	s.Stalls = append(s.Stalls, r.Stalls...)
	slices.SortStableFunc(s.Stalls, func(x, y Stall) int { return cmp.Compare(y.Duration, x.Duration) })
	s.Stalls = s.Stalls[:min(len(s.Stalls), maxStalls)]
	if s.Crashes = append(s.Crashes, r.Crashes...); len(s.Crashes) > maxCrashes {
		s.Crashes = s.Crashes[:maxCrashes]
		m.warnings.add("", crashLimit)
	}
	for i, bucket := range r.Timeline.Buckets {
		if bucket != (Bucket{}) {
			m.moments = append(m.moments, moment{r.Start.Add(time.Duration(i) * r.Timeline.Step), bucket})
		}
	}
}

// addOwners lists processes and buffers up to a limit, and those that faulted in the data path up to twice that.
func (m *Merger) addOwners(r *Report) {
	s := &m.sum
	for _, p := range r.Processes {
		if len(s.Processes) < maxMerged {
			s.Processes = append(s.Processes, p)
			continue
		}
		sum := &m.foldedProcesses
		sum.Folded += max(1, p.Folded)
		sum.Faults += p.Faults
		sum.Stall += p.Stall
		sum.OtherPopulate += p.OtherPopulate
		sum.OtherPin += p.OtherPin
		m.warnings.add("", mergeLimit)
	}
	for i := range r.Buffers {
		b := &r.Buffers[i]
		if len(s.Buffers) < maxMerged || b.Faults.Datapath > 0 && len(s.Buffers) < 2*maxMerged {
			s.Buffers = append(s.Buffers, *b)
			continue
		}
		anonymous := *b
		anonymous.Host, anonymous.Rank = "", -1
		m.foldedBuffers = foldInto(m.foldedBuffers, 0, &anonymous)
		m.warnings.add("", mergeLimit)
	}
}

func (m *Merger) addFindings(r *Report, name string) {
	seen := map[*mergedFinding]bool{}
	for _, f := range r.Findings {
		key := findingKey{rule: f.Rule, severity: f.Severity, fix: f.Fix, site: f.CallSite, kind: f.Kind, verb: f.Verb}
		if m.findings[key] == nil && len(m.findings) >= maxFindings {
			key.site = ""
			m.warnings.add("", findingLimit)
		}
		merged := m.findings[key]
		if merged == nil {
			merged = &mergedFinding{Finding: f, trace: name}
			m.findings[key] = merged
		} else if f.Count > merged.Count {
			merged.Finding, merged.trace = f, name
		}
		merged.total += f.Count
		if !seen[merged] {
			seen[merged] = true
			merged.traces++
		}
	}
}

// addSamples makes equal stacks of different traces one, so that a job has a profile no longer than a rank's.
func (m *Merger) addSamples(r *Report) {
	shared := map[*trace.Stack]*trace.Stack{nil: nil}
	var text []byte
	for _, sample := range r.Samples {
		stack, ok := shared[sample.Stack]
		if !ok {
			text = appendStack(text[:0], sample.Stack)
			if stack = m.stacks[string(text)]; stack == nil {
				stack = sample.Stack
				if len(m.stacks) < maxSamples {
					m.stacks[string(text)] = stack
				}
			}
			shared[sample.Stack] = stack
		}
		sum := m.samples.entry(sampleKey{stack, sample.Kind, sample.Verb, sample.Cause, sample.Phase})
		sum.Faults += sample.Faults
		sum.Stall += sample.Stall
	}
}

func appendStack(text []byte, stack *trace.Stack) []byte {
	text = strconv.AppendInt(text, int64(stack.Site), 10)
	for _, frame := range stack.Frames {
		text = append(append(append(append(append(text, 0), frame.Function...), 0), frame.File...), 0)
		text = strconv.AppendUint(text, frame.Offset, 16)
	}
	return text
}

// Report returns the merged report; that of a single report is that report.
func (m *Merger) Report() *Report {
	switch m.traces {
	case 0:
		return New(Options{}).Report()
	case 1:
		return m.first
	}
	r := m.sum
	r.Duration = m.end.Sub(r.Start)
	r.Incomplete, r.Warnings = m.incomplete.describe(), m.warnings.describe()
	if m.samples.full {
		r.Warnings = append(r.Warnings, sampleLimit)
	}
	r.Verbs, r.Madvise, r.Stalls, r.Crashes = maps.Clone(r.Verbs), listOf(r.Madvise), listOf(r.Stalls), listOf(r.Crashes)
	r.Devices, r.Libraries, r.Processes, r.Buffers = listOf(r.Devices), listOf(r.Libraries), listOf(r.Processes), listOf(r.Buffers)
	if m.foldedProcesses.Folded > 0 {
		r.Processes = append(r.Processes, m.foldedProcesses)
	}
	for _, fold := range m.foldedBuffers {
		r.Buffers = append(r.Buffers, fold.clone())
	}
	r.Ranks = listOf(r.Ranks)
	slices.SortStableFunc(r.Ranks, func(x, y Rank) int { return cmp.Or(cmp.Compare(x.Rank, y.Rank), cmp.Compare(x.Host, y.Host)) })
	markOutliers(r.Ranks)
	r.Findings, r.Samples = m.describeFindings(), m.samples.describe()
	var line timeline
	for _, moment := range m.moments {
		at := line.reach(moment.time.Sub(r.Start))
		line.buckets[at].add(moment.Bucket)
	}
	r.Timeline = line.describe(r.Duration)
	return &r
}

func (m *Merger) describeFindings() []Finding {
	described := make([]Finding, 0, len(m.findings))
	for _, merged := range m.findings {
		f := merged.Finding
		f.Count, f.Message = merged.total, prefixed(merged.trace, f.Message)
		if merged.traces > 1 {
			f.Message += "; the like in " + layout.Plural(merged.traces-1, "more trace") + ", " + layout.Count(merged.total) + " in all"
		}
		described = append(described, f)
	}
	slices.SortFunc(described, func(x, y Finding) int {
		return cmp.Or(graver(x, y), cmp.Compare(x.Message, y.Message), cmp.Compare(x.Fix, y.Fix))
	})
	return described
}

func prefixed(name, text string) string {
	if name == "" {
		return text
	}
	return name + ": " + text
}

// sharedRemarks lists each text once, with the traces that gave it.
type sharedRemarks []sharedRemark

type sharedRemark struct {
	text, trace string
	others      int
}

func (s *sharedRemarks) add(name string, texts ...string) {
	for _, text := range texts {
		known := func(remark sharedRemark) bool { return remark.text == text }
		if len(*s) >= maxRemarks && !slices.ContainsFunc(*s, known) {
			text = tooManyRemarks
		}
		if at := slices.IndexFunc(*s, known); at >= 0 {
			(*s)[at].others++
		} else {
			*s = append(*s, sharedRemark{text: text, trace: name})
		}
	}
}

func (s sharedRemarks) describe() []string {
	texts := make([]string, len(s))
	for i, remark := range s {
		if remark.others > 0 && remark.trace != "" {
			remark.trace += " and " + layout.Count(remark.others) + " more"
		}
		texts[i] = prefixed(remark.trace, remark.text)
	}
	return texts
}
