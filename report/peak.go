package report

import (
	"cmp"
	"math"
	"slices"
)

// PeakBytes returns the most that these buffers of one report came to at once.
// A buffer that was registered 300 times, one after the other, counts once.
// The traces of a merged report are taken to have run side by side.
func PeakBytes(buffers []*Buffer) uint64 { return peakOf(buffers, (*Buffer).size) }

// size is Bytes, but for a folded entry, whose Bytes is a sum over time.
func (b *Buffer) size() uint64 { return cmp.Or(b.PeakBytes, b.Bytes) }

func peakOf(buffers []*Buffer, measure func(*Buffer) uint64) (total uint64) {
	type step struct {
		trace   int
		at      uint64
		in, out uint64
	}
	// Without lifetimes, all that is known is that buffers at one address were the same memory.
	type place struct {
		traceID
		trace, pid int
		address    Address
	}
	var steps []step
	places := map[place]uint64{}
	for _, b := range buffers {
		switch bytes := measure(b); {
		case b.Began != 0:
			steps = append(steps, step{trace: b.Trace, at: b.Began, in: bytes}, step{trace: b.Trace, at: cmp.Or(b.Ended, math.MaxUint64), out: bytes})
		case b.Address == 0:
			total += bytes
		default:
			at := place{traceID{b.Host, b.Rank}, b.Trace, b.PID, b.Address}
			places[at] = max(places[at], bytes)
		}
	}
	for _, bytes := range places {
		total += bytes
	}
	slices.SortFunc(steps, func(x, y step) int {
		return cmp.Or(cmp.Compare(x.trace, y.trace), cmp.Compare(x.at, y.at), cmp.Compare(x.in, y.in))
	})
	var now, peak int64
	for i, s := range steps {
		now += int64(s.in) - int64(s.out)
		if peak = max(peak, now); i == len(steps)-1 || steps[i+1].trace != s.trace {
			total, now, peak = total+uint64(peak), 0, 0
		}
	}
	return total
}

// foldSize adds b to the lifetime and the peak of sum. Where their lifetimes
// overlap the peak is an upper bound, which a caller that knows more may lower.
func foldSize(sum, b *Buffer) {
	switch {
	case sum.Folded == 0:
		sum.PeakBytes, sum.Began, sum.Ended = b.size(), b.Began, b.Ended
	case sum.Ended == 0 || b.Ended == 0:
		sum.PeakBytes, sum.Began, sum.Ended = sum.PeakBytes+b.size(), min(sum.Began, b.Began), 0
	case sum.Ended <= b.Began:
		sum.PeakBytes, sum.Ended = max(sum.PeakBytes, b.size()), b.Ended
	default:
		sum.PeakBytes, sum.Began, sum.Ended = sum.PeakBytes+b.size(), min(sum.Began, b.Began), max(sum.Ended, b.Ended)
	}
}
