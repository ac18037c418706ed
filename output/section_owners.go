package output

import (
	"cmp"
	"slices"
	"time"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var ownerSection = section{
	blocks: one(ownerBlock),
	in:     onScreen | onPage,
	list:   streamedList("owners", func(r *report.Report) *[]report.Owner { return &r.Owners }),
}

// isNotable leaves off a screen the few small objects that every program makes.
func isNotable(o *report.Owner) bool {
	return o.PeakBytes >= 1<<20 && o.Object == trace.ObjectMR || o.PeakBytes >= 16<<20 || o.Found+o.Created >= 32 ||
		o.Worst >= 100*time.Millisecond || o.DeviceFaults > 0
}

// screenRows is none on the fullest screen, whose findings name the call sites.
func screenRows(limit limits) int {
	if limit.foldFaulted {
		return 0
	}
	return limit.stalls
}

// worstOwners takes n from owners, which hold most first. So that many pools hide
// no other cost, the one that leads by each other measure takes a place too.
func worstOwners(owners []report.Owner, n int) (shown []report.Owner) {
	if len(owners) <= n {
		return owners
	}
	chosen := map[int]bool{}
	for _, measure := range []func(o *report.Owner) uint64{
		func(o *report.Owner) uint64 { return o.HeldBytes },
		func(o *report.Owner) uint64 { return uint64(o.CreateTime + o.DestroyTime + o.DeviceStall) },
		func(o *report.Owner) uint64 { return o.Held },
		func(o *report.Owner) uint64 { return o.Failed },
	} {
		leader := 0
		for i := range owners {
			if measure(&owners[i]) > measure(&owners[leader]) {
				leader = i
			}
		}
		if len(chosen) < n && measure(&owners[leader]) > 0 {
			chosen[leader] = true
		}
	}
	for i := range owners {
		if len(chosen) < n {
			chosen[i] = true
		}
		if chosen[i] {
			shown = append(shown, owners[i])
		}
	}
	return shown
}

// ownerBlock has a row for each call site and type of object, and under it the processes that hold most there.
func ownerBlock(r *report.Report, limit limits) block {
	sites, rows := report.SumOwners(r.Owners), limit.items
	total := len(sites)
	if !limit.page {
		sites, rows = slices.DeleteFunc(sites, func(o report.Owner) bool { return !isNotable(&o) }), screenRows(limit)
	}
	s := block{Title: "Owners", Table: layout.Table{Columns: []layout.Column{
		{Title: "owner"}, {Title: "of", Optional: true}, {Title: "object"}, {Title: "created", Right: true}, {Title: "destroyed", Right: true, Spare: true},
		{Title: "failed", Right: true}, {Title: "held", Right: true}, {Title: "pinned", Right: true}, {Title: "peak", Right: true},
		{Title: "time", Right: true}, {Title: "worst", Right: true, Spare: true}, {Title: "via", Below: "through"},
	}}}
	add := func(name, of string, o *report.Owner, nested bool) {
		s.Table.Rows = append(s.Table.Rows, layout.Row{Nested: nested, Cells: slices.Concat(
			layout.Text(name, of, o.Object.String()),
			[]layout.Cell{
				figure(o.Created, layout.Plain), figure(o.Destroyed, layout.Plain),
				{Text: when(o.Failed > 0, layout.Count(o.Failed)), Tone: layout.Warning}, figure(o.Held, layout.Plain),
			},
			layout.Text(when(o.PeakBytes > 0, layout.Bytes(o.HeldBytes)), when(o.PeakBytes > 0, layout.Bytes(o.PeakBytes)),
				elapsed(o.CreateTime+o.DestroyTime), elapsed(o.Worst), when(!nested, o.Via)))})
	}
	merged := len(r.Ranks) > 0
	shared := slices.ContainsFunc(r.Owners, func(o report.Owner) bool { return processOf(&o) != processOf(&r.Owners[0]) })
	sites = worstOwners(sites, rows)
	for i := range sites {
		site := &sites[i]
		members := slices.DeleteFunc(slices.Clone(r.Owners), func(o report.Owner) bool {
			return o.Object != site.Object || o.CallSite != site.CallSite || o.Via != site.Via
		})
		if len(members) == 1 && site.PID != 0 {
			add(siteName(site), when(shared, processOf(site).label(merged)), site, false)
			continue
		}
		add(siteName(site), when(site.Folded > 1, layout.Plural(site.Folded, "process")), site, false)
		for _, o := range standingOut(site, members, limit) {
			add(processOf(&o).label(merged), "", &o, true)
		}
	}
	if len(sites) > 0 && (limit.page || limit.members > 1) {
		s.Notes = leftOut(total-len(sites), "owner")
	}
	return s
}

// standingOut returns the process that holds over twice the mean of the others at a call site, and on a page those that hold most.
func standingOut(sum *report.Owner, members []report.Owner, limit limits) []report.Owner {
	members = slices.DeleteFunc(members, func(o report.Owner) bool { return o.PID == 0 })
	if len(members) < 2 || limit.members == 0 {
		return nil
	}
	slices.SortStableFunc(members, func(x, y report.Owner) int {
		return cmp.Or(cmp.Compare(y.HeldBytes, x.HeldBytes), cmp.Compare(y.Held, x.Held))
	})
	others := max(2, sum.Folded) - 1
	switch top := &members[0]; {
	case limit.page:
		return members[:min(len(members), 3)]
	case top.HeldBytes*others > 2*(sum.HeldBytes-top.HeldBytes), top.Held*others > 2*(sum.Held-top.Held):
		return members[:1]
	}
	return nil
}

func processOf(o *report.Owner) owner { return owner{o.Host, o.Rank, o.PID} }

func siteName(o *report.Owner) string {
	switch {
	case o.CallSite != "":
		return o.CallSite
	case o.Created+o.Failed == 0:
		return "(before the trace)"
	}
	return "(no call site)"
}
