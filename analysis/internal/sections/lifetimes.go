package sections

import (
	"slices"

	"qtrace/report"
)

// renumberLifetimes keeps only the order of the events that began and ended the buffers. Their
// numbers also count the events before a window, most of which a snapshot of that window lacks.
func renumberLifetimes(buffers []report.Buffer) {
	serials := []uint64{0}
	for i := range buffers {
		serials = append(serials, buffers[i].Began, buffers[i].Ended)
	}
	slices.Sort(serials)
	serials = slices.Compact(serials)
	for i := range buffers {
		for _, serial := range [...]*uint64{&buffers[i].Began, &buffers[i].Ended} {
			place, _ := slices.BinarySearch(serials, *serial)
			*serial = uint64(place)
		}
	}
}
