package output

import (
	"cmp"
	"maps"
	"slices"

	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

// maxAlike is how many buffers that are alike still get a row each.
const maxAlike = 8

// alike is what the buffers in one row of a listing have in common.
type alike struct {
	device, site string
	object       trace.Object
	kind         trace.Kind
	role         report.Role
	backing      trace.Backing
	source       trace.Source
	dontFork     bool
}

// groupAlike returns the buffers that keep their own rows, and the groups that share one, largest first.
func groupAlike(buffers []*report.Buffer) (single []*report.Buffer, groups [][]*report.Buffer) {
	var keys []alike
	classes := map[alike][]*report.Buffer{}
	for _, b := range buffers {
		key := alike{b.Device, b.CreatedAt, b.Object, b.Kind, b.Role, b.Backing, b.Source, b.DontFork}
		if classes[key] == nil {
			keys = append(keys, key)
		}
		classes[key] = append(classes[key], b)
	}
	for _, key := range keys {
		bySize, rest := commonSizes(classes[key])
		if groups = append(groups, bySize...); len(rest) > maxAlike {
			groups = append(groups, rest)
		} else {
			single = append(single, rest...)
		}
	}
	slices.SortStableFunc(groups, func(a, b []*report.Buffer) int { return cmp.Compare(totalBytes(b), totalBytes(a)) })
	return single, groups
}

// commonSizes splits off each size that over a third of the buffers have. The kernel keeps no
// call site, but what one place in a program makes tends to be of one size.
func commonSizes(buffers []*report.Buffer) (groups [][]*report.Buffer, rest []*report.Buffer) {
	bySize := map[uint64][]*report.Buffer{}
	for _, b := range buffers {
		bySize[b.Bytes] = append(bySize[b.Bytes], b)
	}
	maps.DeleteFunc(bySize, func(_ uint64, same []*report.Buffer) bool { return len(same) <= max(maxAlike, len(buffers)/3) })
	for _, size := range slices.Sorted(maps.Keys(bySize)) {
		groups = append(groups, bySize[size])
	}
	return groups, slices.DeleteFunc(buffers, func(b *report.Buffer) bool { return bySize[b.Bytes] != nil })
}

func totalBytes(buffers []*report.Buffer) (bytes uint64) {
	for _, b := range buffers {
		bytes += sizeOf(b)
	}
	return bytes
}

// groupRow has the cells of a residencyTable, with the sums of a group.
func groupRow(group []*report.Buffer) layout.Row {
	sum := *group[0]
	sum.Bytes, sum.PeakBytes, sum.Folded, sum.Residency = 0, 0, 0, &report.Residency{Node: -1}
	var count uint64
	smallest, largest := group[0].Bytes, group[0].Bytes
	for i, b := range group {
		count, sum.Bytes, smallest, largest = count+max(1, b.Folded), sum.Bytes+sizeOf(b), min(smallest, b.Bytes), max(largest, b.Bytes)
		if b.Residency == nil || sum.Residency == nil { // a sum of some would pass for that of all
			sum.Residency = nil
			continue
		}
		pages, more := sum.Residency, b.Residency
		pages.Pages, pages.Resident, pages.Cold, pages.Huge = pages.Pages+more.Pages, pages.Resident+more.Resident, pages.Cold+more.Cold, pages.Huge+more.Huge
		if i == 0 {
			pages.Node, pages.DeviceNode = more.Node, more.DeviceNode
		} else if pages.Node != more.Node {
			pages.Node = -1
		}
	}
	row := residencyTable([]*report.Buffer{&sum}).Rows[0]
	object := when(sum.Object != trace.ObjectContext && sum.Object.String() != sum.Kind.String(), sum.Object.String())
	row.Cells[0].Text = joinKnown(" ", layout.Count(count), "×", sum.Device, object, string(sum.Role), sum.Kind.String(), when(sum.CreatedAt != "", "from "+sum.CreatedAt))
	row.Cells[1].Text = when(smallest < largest, "≤ ") + layout.Bytes(largest) + " each"
	return row
}
