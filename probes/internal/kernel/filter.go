package kernel

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"qtrace/trace"
)

// FilterView is how a process reads the filter.
type FilterView = bpfFilterView

// FilterView returns [ErrGone] for a task whose process is no longer traced.
func (k *Kernel) FilterView(task Task) (FilterView, error) {
	outcome, err := k.run(CommandFilterView, uint64(task), 0, 0)
	if outcome == OutcomeGone {
		err = ErrGone
	}
	return k.shared.View, err
}

// Filter is the memory of bpf/filter.h, which the hooks mark at any time. The Keep methods say
// which marks the next [Filter.Sweep] must leave. They add none.
type Filter struct{ granules, shared marks }

// marks is bytes that are 0, MarkOld or MarkFresh.
type marks struct {
	words []uint64
	kept  []uint8 // a bit for each byte
}

const sharedMarksBytes = uint64(unsafe.Sizeof(bpfSharedMarks{}))

func newFilter(granules, shared []byte) *Filter {
	return &Filter{newMarks(granules[:FilterBytes]), newMarks(shared[:uint64(FilterSharedSpaces)*sharedMarksBytes])}
}

func newMarks(memory []byte) marks {
	words := len(memory) / 8
	return marks{unsafe.Slice(As[uint64](memory), words), make([]uint8, words)}
}

func (m *marks) has(at uint64) bool { return uint8(atomic.LoadUint64(&m.words[at/8])>>(at%8*8)) != 0 }

func (m *marks) keep(at uint64) { m.kept[at/8] |= 1 << (at % 8) }

// sweep changes a word only if no hook has marked it since it was read.
func (m *marks) sweep() {
	const allOld = uint64(MarkOld) * 0x0101010101010101
	for i := range m.words {
		for before := atomic.LoadUint64(&m.words[i]); before != 0; before = atomic.LoadUint64(&m.words[i]) {
			stay := before >> 1 // the bit by which MarkFresh differs
			for kept := m.kept[i]; kept != 0; kept &= kept - 1 {
				stay |= 1 << (8 * bits.TrailingZeros8(kept))
			}
			if after := before & stay & allOld; after == before || atomic.CompareAndSwapUint64(&m.words[i], before, after) {
				break
			}
		}
	}
	clear(m.kept)
}

// Sweep clears the old marks that are not to be kept, and makes the fresh ones old.
func (f *Filter) Sweep() {
	f.granules.sweep()
	f.shared.sweep()
}

// keep is for the granules of a range at one level, and reports whether all of them are marked.
func (f *Filter) keep(view *FilterView, level, shift uint64, r trace.Range) (all bool) {
	// No hook marks nearly so many at once, and the marks of other processes would stay with them.
	const maxGranules = 1 << 12
	first, last := r.Start>>shift, (r.End-1)>>shift
	if r.Empty() || last-first > maxGranules {
		return false
	}
	all = true
	for index := first; index <= last; index++ {
		at := (index + uint64(view.Salt) + level*uint64(FilterLevelStride)) % uint64(FilterBytes)
		f.granules.keep(at)
		all = all && f.granules.has(at)
	}
	return all
}

func granuleShift(level uint64) uint64 {
	return uint64(FilterGranuleBits) + level*uint64(FilterLevelBits)
}

// KeepBuffer keeps every address of a range that is near a buffer now so.
func (f *Filter) KeepBuffer(view *FilterView, r trace.Range) {
	keep := func(level uint64) bool { return view.Levels[level] != 0 && f.keep(view, level, granuleShift(level), r) }
	own := uint64(FilterLevels) - 1
	for own > 0 && r.Bytes()>>granuleShift(own) == 0 {
		own--
	}
	// It may have been marked as a part of something larger, or piece by piece.
	for level := own; level < uint64(FilterLevels); level++ {
		if keep(level) {
			return
		}
	}
	for level := range own {
		keep(level)
	}
}

// KeepCode does the same for a provider's code, of which r is any part.
func (f *Filter) KeepCode(view *FilterView, r trace.Range) {
	const reach = uint64(ProviderReach)
	f.keep(view, uint64(FilterCodeLevel), granuleShift(0), trace.Range{Start: max(r.Start, reach) - reach, End: r.End + reach})
}

// KeepPin does the same for the copies of page-table entries under a pin.
func (f *Filter) KeepPin(view *FilterView, r trace.Range) {
	const chunkPages = 512 // see bpf/hooks/frames.h
	f.keep(view, uint64(FilterPinLevel), uint64(bits.TrailingZeros64(PageSize*chunkPages)), r)
}

// KeepShared keeps what the processes of an address space have told each other of their marks.
func (f *Filter) KeepShared(view *FilterView) {
	for i := range sharedMarksBytes {
		f.shared.keep(uint64(view.Salt)%uint64(FilterSharedSpaces)*sharedMarksBytes + i)
	}
}
