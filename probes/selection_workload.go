package probes

import (
	"slices"
	"strings"
	"time"

	"qtrace/internal/workloads"
	"qtrace/probes/internal/cluster"
	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// workloadSelection is the part of a [selection] that goes by pods and jobs. A nil one keeps every process.
type workloadSelection struct {
	choice    workloads.Choice
	unmatched workloads.Choice
	namer     *cluster.Namer
	nameless  bool // a pod was met whose name could not be read
	// byAncestry says that a job was found that has no cgroup, by which an ended process could be told to be its own.
	byAncestry bool

	members  []int // at the last scan, in order
	nextScan time.Time
}

func newWorkloadSelection(target Target) *workloadSelection {
	choice := workloads.Choice{Pods: target.Pods, Jobs: target.Jobs}
	if choice.IsEmpty() {
		return nil
	}
	return &workloadSelection{choice: choice, unmatched: choice, namer: cluster.NewNamer()}
}

// keeps reports whether a live process is chosen and passes a last, dearer check. If so, its pod and job count as found.
func (s *workloadSelection) keeps(folder proc.Folder, passes func() bool) bool {
	if s == nil {
		return passes()
	}
	place := s.namer.Place(folder.ID, cluster.Place{})
	if !s.choice.Keeps(place.Workload) || cluster.IsLauncher(folder.Comm()) || !passes() {
		s.nameless = s.nameless || place.PodUID != "" && place.Pod == ""
		return false
	}
	s.byAncestry = s.byAncestry || len(s.choice.Jobs) > 0 && !place.HasJobCgroup()
	s.found(place.Workload)
	return true
}

// keepsEnded is keeps for a process of which only the name and the cgroup are left.
func (s *workloadSelection) keepsEnded(comm, cgroup string) bool {
	if s == nil {
		return true
	}
	w := s.namer.OfCgroup(cgroup)
	if !s.choice.Keeps(w) || cluster.IsLauncher(comm) {
		return false
	}
	s.found(w)
	return true
}

func (s *workloadSelection) found(w trace.Workload) { s.unmatched = s.unmatched.Without(w) }

// newMembers returns the processes that have come to match with no hook to tell, as by a move into a
// cgroup. A scan reads every process, so it is given no more than a two-hundredth of the time.
func (s *workloadSelection) newMembers(scan func() []int) []int {
	began := time.Now()
	if began.Before(s.nextScan) {
		return nil
	}
	before := s.members
	s.members = slices.Sorted(slices.Values(scan()))
	s.nextScan = began.Add(max(2*time.Second, 200*time.Since(began)))
	return slices.DeleteFunc(slices.Clone(s.members), func(pid int) bool {
		_, known := slices.BinarySearch(before, pid)
		return known
	})
}

// reportUnmatched makes the trace incomplete, so that a mistyped name passes no gate. The conditions are those of the rest of the selection.
func (s *workloadSelection) reportUnmatched(d *decode.Decoder, conditions []string) {
	var condition string
	if len(conditions) > 0 {
		condition = " that " + strings.Join(conditions, " and ")
	}
	for _, name := range s.unmatched.Names() {
		d.Incomplete("no process was found in " + name + condition)
	}
	if s.byAncestry {
		d.Warn("the job has no cgroup that qtrace can see, so a process of it that ended within a moment, or left its parent, is missed without a sign")
	}
	if s.nameless && len(s.unmatched.Pods) > 0 {
		d.Warn("some pods have no name in /var/log/pods, or that cannot be read; --pod takes a UID too")
	}
}
