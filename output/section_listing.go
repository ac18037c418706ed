package output

import (
	"cmp"
	"fmt"

	"qtrace/internal/layout"
	"qtrace/report"
)

var listingSection = section{blocks: listingBlocks, in: inListing}

// listingBlocks has every buffer, process by process.
func listingBlocks(r *report.Report, _ limits) []block {
	if r.Warming != nil { // it has a table of its own
		return nil
	}
	var blocks []block
	buffers := owners(r)
	for _, p := range r.Processes {
		key := owner{p.Host, p.Rank, p.PID}
		if len(buffers[key]) == 0 {
			continue
		}
		limit := "no memlock limit"
		if p.MemlockLimit >= 0 {
			limit = "memlock limit " + layout.Bytes(uint64(p.MemlockLimit))
		}
		blocks = append(blocks, block{
			Title: fmt.Sprintf("%s %d%s: ", p.Comm, p.PID, when(len(r.Ranks) > 0, " on "+p.Host)) + joinKnown(", ",
				cmp.Or(when(p.PinnedBytes == 0, "nothing"), layout.Bytes(p.PinnedBytes))+" pinned", limit,
				when(p.DontForkBytes > 0, layout.Bytes(p.DontForkBytes)+" DONTFORK"), layout.Plural(p.MapCount, "mapping")),
			Table:     residencyTable(buffers[key]),
			ShowTitle: true,
		})
		delete(buffers, key)
	}
	return append(blocks, block{Title: "NUMA", Notes: numaNotes(r, pageLimits)})
}
