package output

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"qtrace/internal/layout"
	"qtrace/report"
)

// stallBlock stands in for the longest delays in a report that was saved without them.
func stallBlock(r *report.Report, limit limits) block {
	s := block{Title: "Longest stalls", Table: layout.Table{Columns: []layout.Column{
		{Title: "longest stalls"}, {Title: "took", Right: true}, {Title: "host"}, {Title: "thread"}, {Title: "memory"},
		{Title: "cause"}, {Title: "verb", Below: "in"}, {Title: "call site", Below: "from"},
	}}}
	severalHosts := slices.ContainsFunc(r.Ranks, func(rank report.Rank) bool { return rank.Host != r.Host.Name })
	stalls, _ := first(r.Stalls, limit.stalls)
	for _, stall := range stalls {
		s.Table.Add(layout.Text(stall.Time.Format(clockFormat), when(stall.Unfinished, "≥ ")+layout.Duration(stall.Duration), when(severalHosts, stall.Host),
			joinKnown(" ", stall.Thread, strconv.Itoa(stall.TID)), cmp.Or(stall.Buffer, fileName(stall.Mapping), stall.Address.String()),
			stall.Cause.String(), stall.Verb.String(), stall.CallSite)...)
	}
	return s
}

func fileName(mapping string) string { return mapping[strings.LastIndexByte(mapping, '/')+1:] }
