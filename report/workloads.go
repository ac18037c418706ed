package report

import (
	"slices"
	"time"

	"qtrace/internal/workloads"
	"qtrace/trace"
)

func (s Scope) workloads() workloads.Choice { return workloads.Choice{Pods: s.Pods, Jobs: s.Jobs} }

// UnseenWorkloads names the pods and jobs in r's scope that have no process, as when a name is mistyped.
func (r *Report) UnseenWorkloads() []string {
	unseen := r.Scope.workloads()
	for i := 0; i < len(r.Processes) && !unseen.IsEmpty(); i++ {
		unseen = unseen.Without(r.Processes[i].Workload)
	}
	return unseen.Names()
}

// NarrowWorkloads is [Report.Narrow] for the pods and jobs of a [Scope]. Where that leaves out a process,
// what a report has only as a sum goes too, and a finding that cannot be taken apart makes the result incomplete or has a warning.
func (r *Report) NarrowWorkloads(pods, jobs []string) *Report {
	choice := workloads.Choice{Pods: pods, Jobs: jobs}
	if choice.IsEmpty() {
		return r
	}
	n := *r
	if len(pods) > 0 {
		n.Scope.Pods = slices.Clone(pods)
	}
	if len(jobs) > 0 {
		n.Scope.Jobs = slices.Clone(jobs)
	}
	if !r.Scope.workloads().Covers(n.Scope.workloads()) {
		n.markIncomplete("the report was saved with only " + r.Scope.workloads().String())
	}
	n.Processes = slices.DeleteFunc(listOf(r.Processes), func(p Process) bool { return !choice.Keeps(p.Workload) })
	if len(n.Processes) == len(r.Processes) {
		return &n
	}
	if slices.ContainsFunc(r.Processes, func(p Process) bool { return p.Folded > 0 }) {
		n.markIncomplete("the report sums up processes whose pods and jobs it does not say; a recording can be narrowed exactly")
	}
	n.keepListedProcesses(r)
	return &n
}

func (r *Report) markIncomplete(why string) {
	if !slices.Contains(r.Incomplete, why) {
		r.Complete, r.Incomplete = false, append(listOf(r.Incomplete), why)
	}
}

// keepListedProcesses takes out of r, a shallow copy of whole, all that is not of r.Processes.
func (r *Report) keepListedProcesses(whole *Report) {
	type onHost struct {
		host string
		pid  int
	}
	kept, traces := map[onHost]bool{}, map[traceID]uint64{}
	r.Stall, r.WorstStall = 0, 0
	var faults uint64
	for _, p := range r.Processes {
		kept[onHost{p.Host, p.PID}] = true
		traces[traceID{p.Host, p.Rank}] += p.Faults
		faults, r.Stall = faults+p.Faults, r.Stall+p.Stall
	}
	var uses int
	for _, p := range whole.Processes {
		if kept[onHost{p.Host, p.PID}] {
			uses++
		}
	}
	if uses > len(r.Processes) {
		r.markIncomplete("a process that is left out has the id of one that is kept; a recording can be narrowed exactly")
	}

	keeps := func(b *Buffer) bool { return kept[onHost{b.Host, b.PID}] }
	keepBuffers(r, whole, keeps)
	r.OtherFaults = faults
	for _, b := range buffersOf(r) {
		r.OtherFaults, r.WorstStall = excess(r.OtherFaults, b.Faults.Setup+b.Faults.Datapath), max(r.WorstStall, b.WorstStall)
	}
	r.Owners = slices.DeleteFunc(listOf(whole.Owners), func(o Owner) bool { return !kept[onHost{o.Host, o.PID}] })
	r.Stalls = slices.DeleteFunc(listOf(whole.Stalls), func(s Stall) bool { return !kept[onHost{s.Host, s.PID}] })
	if len(r.Stalls) > 0 {
		r.WorstStall = max(r.WorstStall, r.Stalls[0].Duration)
	}
	r.Crashes = slices.DeleteFunc(listOf(whole.Crashes), func(c Crash) bool { return !kept[onHost{c.Host, c.PID}] })
	r.CrashCount = uint64(len(r.Crashes))

	r.Findings = []Finding{}
	for _, f := range whole.Findings {
		if f, ok := r.findingOfProcesses(f, whole, keeps, kept[onHost{f.Host, f.PID}]); ok {
			r.Findings = append(r.Findings, f)
			if f.Rule == RuleDatapathFault && f.Kind == trace.KindNone && f.Verb != trace.VerbNone {
				r.Verbs[f.Verb] += f.Count
			}
		}
	}
	r.FindingCount = uint64(len(r.Findings))

	r.Ranks = slices.DeleteFunc(listOf(whole.Ranks), func(rank Rank) bool { _, has := traces[traceID{rank.Host, rank.Rank}]; return !has })
	for i := range r.Ranks {
		r.Ranks[i].Faults = traces[traceID{r.Ranks[i].Host, r.Ranks[i].Rank}]
	}
	narrowRanks(r, whole, nil)
	r.dropSums()
}

// findingOfProcesses returns the part of a finding of whole that is of the processes of r. own says that the one that it names is.
func (r *Report) findingOfProcesses(f Finding, whole *Report, keeps func(*Buffer) bool, own bool) (_ Finding, kept bool) {
	const parts = "several pods or jobs"
	switch {
	case f.Kind != trace.KindNone:
		return r.findingOnKept(f, whole, keeps, own, parts)
	case f.PID == 0:
		return f, true
	case f.Count > 1 && len(r.Processes) > 0:
		return f, r.keepsShared(f, own, parts)
	}
	return f, own
}

// dropSums empties what a report has only for all of its processes together.
func (r *Report) dropSums() {
	const why = "was narrowed from a JSON report"
	r.Time = TimeAccount{
		Totals: []TimeTotal{}, Threads: []ThreadTime{}, CallSites: []SiteTime{}, Reasons: []ReasonTime{}, Longest: []Delay{}, Unseen: []string{why},
	}
	r.Madvise, r.Samples, r.OwnerSamples = []Madvise{}, nil, nil
	r.Timeline, r.Pinned = Timeline{Step: max(r.Timeline.Step, time.Nanosecond), Buckets: []Bucket{}}, Pinned{Step: r.Pinned.Step, Bytes: []uint64{}}
	r.warnOnce("a JSON report has the account of time, madvise and the timelines only for all processes, so they are left out; a recording can be narrowed exactly")
}
