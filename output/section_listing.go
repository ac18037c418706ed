package output

import (
	"cmp"
	"fmt"
	"slices"

	"qtrace/internal/layout"
	"qtrace/report"
)

var listingSection = section{blocks: listingBlocks, in: inListing}

// listingBlocks has every buffer, process by process. Unless the listing is long, many that are alike share a row.
func listingBlocks(r *report.Report, limit limits) []block {
	if r.Warming != nil { // it has a table of its own
		return nil
	}
	var blocks []block
	var grouped bool
	buffers := owners(r)
	for _, p := range r.Processes {
		key := owner{p.Host, p.Rank, p.PID}
		if len(buffers[key]) == 0 {
			continue
		}
		single, groups := buffers[key], [][]*report.Buffer(nil)
		if !limit.long {
			single, groups = groupAlike(single)
		}
		table := residencyTable(single)
		for i, group := range groups {
			table.Rows, grouped = slices.Insert(table.Rows, i, groupRow(group)), true
		}
		memlock := "no memlock limit"
		if p.MemlockLimit >= 0 {
			memlock = "memlock limit " + layout.Bytes(uint64(p.MemlockLimit))
		}
		blocks = append(blocks, block{
			Title: fmt.Sprintf("%s %d%s%s: ", p.Comm, p.PID, when(!p.Workload.IsZero(), " in "+p.Workload.String()), when(len(r.Ranks) > 0, " on "+p.Host)) + joinKnown(", ",
				cmp.Or(when(p.PinnedBytes == 0, "nothing"), layout.Bytes(p.PinnedBytes))+" pinned", memlock,
				when(p.DontForkBytes > 0, layout.Bytes(p.DontForkBytes)+" DONTFORK"), layout.Plural(p.MapCount, "mapping")),
			Table:     table,
			ShowTitle: true,
		})
		delete(buffers, key)
	}
	if grouped {
		last := &blocks[len(blocks)-1]
		last.Notes = []note{{Tone: layout.Quiet, Text: "a row with × sums up buffers that are alike; --long and --format json list each"}}
	}
	return append(blocks, block{Title: "NUMA", Notes: numaNotes(r, pageLimits)})
}
