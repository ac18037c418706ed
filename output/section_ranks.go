package output

import (
	"cmp"
	"slices"
	"strconv"

	"qtrace/internal/layout"
	"qtrace/report"
)

var rankSection = section{blocks: one(rankBlock), in: onScreen | onPage}

func rankBlock(r *report.Report, limit limits) block {
	s := block{Title: "Ranks", Table: layout.Table{Columns: []layout.Column{
		{Title: "rank"}, {Title: "host"}, {Title: "faults", Right: true}, {Title: "datapath", Right: true},
		{Title: "stall", Right: true}, {Title: "worst", Right: true}, {Title: "register", Right: true, Optional: true},
		{Title: "pinned", Right: true, Optional: true}, {Title: "trace"},
	}}}
	ranks := slices.Clone(r.Ranks)
	slices.SortStableFunc(ranks, func(a, b report.Rank) int {
		return cmp.Or(cmp.Compare(min(1, len(b.StandsOut)), min(1, len(a.StandsOut))), cmp.Compare(b.Datapath, a.Datapath))
	})
	ranks, left := first(ranks, max(4, limit.items))
	s.Notes = leftOut(left, "rank")
	for _, rank := range ranks {
		s.Table.Add(slices.Concat(
			layout.Text(when(rank.Rank >= 0, strconv.Itoa(rank.Rank)), rank.Host, layout.Count(rank.Faults)),
			[]layout.Cell{figure(rank.Datapath, layout.Warning)},
			layout.Text(elapsed(rank.Stall), elapsed(rank.WorstStall), elapsed(rank.RegisterTime),
				when(rank.PinnedBytes > 0, layout.Bytes(rank.PinnedBytes)), when(!rank.Complete, "incomplete")))...)
		if rank.StandsOut != "" {
			s.Notes = append(s.Notes, note{"outlier", layout.Warning, rankName(rank) + when(rank.Rank >= 0, " on "+rank.Host) + ": " + rank.StandsOut})
		}
	}
	return s
}
