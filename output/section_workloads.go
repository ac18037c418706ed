package output

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var workloadSection = section{blocks: one(workloadBlock), in: onScreen | onPage | inListing}

// workloadSum is the processes of one container or job step, or those of none.
type workloadSum struct {
	name             string
	members          []string
	faults, datapath uint64
	stall            time.Duration
}

// workloadSums returns nothing unless some process has a workload.
func workloadSums(r *report.Report) (sums []*workloadSum) {
	if !slices.ContainsFunc(r.Processes, func(p report.Process) bool { return !p.Workload.IsZero() }) {
		return nil
	}
	buffers, byName, listed := owners(r), map[string]*workloadSum{}, map[[2]string]bool{}
	for _, p := range r.Processes {
		name, key := p.Workload.String(), owner{p.Host, p.Rank, p.PID}
		if p.Folded > 0 {
			name = "ended processes"
		}
		sum := byName[name]
		if sum == nil {
			sum = &workloadSum{name: name}
			byName[name], sums = sum, append(sums, sum)
		}
		sum.faults += p.Faults
		for _, b := range buffers[key] {
			sum.datapath, sum.stall = sum.datapath+b.DatapathFaults(), sum.stall+b.Stall
		}
		if member := key.label(len(r.Ranks) > 0); member != "" && !listed[[2]string{name, member}] {
			at := len(sum.members)
			if len(buffers[key]) > 0 { // the other tables name it
				at = 0
			}
			sum.members, listed[[2]string{name, member}] = slices.Insert(sum.members, at, member), true
		}
		delete(buffers, key)
	}
	slices.SortStableFunc(sums, func(a, b *workloadSum) int {
		return cmp.Or(cmp.Compare(b.datapath, a.datapath), cmp.Compare(b.faults, a.faults))
	})
	return sums
}

// soleWorkload names the workload of a report that has only one, which then needs no table.
func soleWorkload(r *report.Report) string {
	if sums := workloadSums(r); len(sums) == 1 && !namesEachProcess(r) {
		return sums[0].name
	}
	return ""
}

// namesEachProcess is true of a listing, whose titles have the workloads.
func namesEachProcess(r *report.Report) bool { return r.Mode == trace.ModeList && r.Warming == nil }

func workloadBlock(r *report.Report, limit limits) block {
	s := block{Title: "Workloads", Table: layout.Table{Columns: []layout.Column{
		{Title: "workload"}, {Title: "faults", Right: true}, {Title: "datapath", Right: true}, {Title: "stall", Right: true}, {Title: "processes", Optional: true},
	}}}
	sums := workloadSums(r)
	if len(sums) < 2 || namesEachProcess(r) {
		return s
	}
	sums, left := first(sums, max(4, limit.items))
	s.Notes = leftOut(left, "workload")
	for _, sum := range sums {
		members, more := first(sum.members, 2)
		cells := []layout.Cell{{Text: cmp.Or(sum.name, "no pod or job")}, {Text: layout.Count(sum.faults)}, figure(sum.datapath, layout.Warning)}
		if r.Mode == trace.ModeList {
			cells[1], cells[2] = layout.Cell{}, layout.Cell{}
		}
		s.Table.Add(append(cells, layout.Text(elapsed(sum.stall), strings.Join(members, ", ")+when(more > 0, " and "+strconv.Itoa(more)+" more"))...)...)
	}
	return s
}
