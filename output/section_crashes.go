package output

import (
	"cmp"
	"fmt"

	"qtrace/internal/layout"
	"qtrace/report"
)

var crashSection = section{blocks: one(crashBlock), in: onScreen | onPage, urgent: true}

func crashBlock(r *report.Report, limit limits) block {
	var texts []string
	for _, c := range r.Crashes {
		texts = append(texts, fmt.Sprintf("%s %s %d (parent %d)%s %s %s%s%s: %s",
			c.Time.Format(clockFormat), c.Comm, c.PID, c.Parent, when(len(r.Ranks) > 0, " on "+c.Host),
			cmp.Or(when(c.Handled, "handled"), "died of"), c.Signal,
			when(c.Address != 0, " at "+c.Address.String()), when(c.CallSite != "", " in "+c.CallSite), c.Range))
	}
	return block{Title: "Crashes", Notes: labelled("crash", layout.Bad, texts, max(2, limit.items))}
}
