package ledger

import (
	"cmp"
	"slices"
)

// A runningPeak is the most that some ended buffers came to at once. They come
// in the order of their ends, so a moment can still become the peak only while
// no later one is as high.
type runningPeak struct{ tops []top }

// A top is the bytes that were alive just before an event.
type top struct{ serial, bytes uint64 }

// maxTops bounds the work for each buffer. With more than this alive at once,
// the peak is taken from an even sample of the moments.
const maxTops = 1 << 8

// add takes a buffer's lifetime, and returns the peak so far.
func (r *runningPeak) add(began, ended, bytes uint64) uint64 {
	tops := r.tops
	if at, found := slices.BinarySearchFunc(tops, ended, func(t top, serial uint64) int { return cmp.Compare(t.serial, serial) }); !found {
		tops = slices.Insert(tops, at, top{serial: ended})
	}
	kept, highest := len(tops), uint64(0)
	for _, t := range slices.Backward(tops) {
		if began < t.serial && t.serial <= ended {
			t.bytes += bytes
		}
		if t.bytes > highest {
			kept, highest = kept-1, t.bytes
			tops[kept] = t
		}
	}
	if r.tops = slices.Delete(tops, 0, kept); len(r.tops) > maxTops {
		r.thin()
	}
	return highest
}

// thin drops the top whose neighbours are nearest in height.
func (r *runningPeak) thin() {
	gap := func(i int) uint64 { return r.tops[i-1].bytes - r.tops[i+1].bytes }
	nearest := 1
	for i := 2; i < len(r.tops)-1; i++ {
		if gap(i) < gap(nearest) {
			nearest = i
		}
	}
	r.tops = slices.Delete(r.tops, nearest, nearest+1)
}
