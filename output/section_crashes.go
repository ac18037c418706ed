package output

import (
	"cmp"
	"fmt"

	"qtrace/internal/layout"
	"qtrace/report"
)

var crashSection = section{blocks: one(crashBlock), in: onScreen | onPage, urgent: true}

func crashBlock(r *report.Report, limit limits) block {
	s := block{Title: "Crashes"}
	shown, _ := first(r.Crashes, max(2, limit.items))
	for _, c := range shown {
		s.Notes = append(s.Notes, note{"crash", layout.Bad, fmt.Sprintf("%s %s %d (parent %d)%s %s %s%s%s: %s",
			c.Time.Format(clockFormat), c.Comm, c.PID, c.Parent, when(len(r.Ranks) > 0, " on "+c.Host),
			cmp.Or(when(c.Handled, "handled"), "died of"), c.Signal,
			when(c.Address != 0, " at "+c.Address.String()), when(c.CallSite != "", " in "+c.CallSite), c.Range)})
	}
	if left := r.CrashTotal() - uint64(len(shown)); left > 0 {
		listed := "all"
		if r.CrashTotal() > uint64(len(r.Crashes)) {
			listed = "the first " + layout.Count(len(r.Crashes))
		}
		s.Notes = append(s.Notes, note{"crash", layout.Bad, "… and " + layout.Count(left) + " more; --format json has " + listed})
	}
	return s
}
