package kernel

import (
	"encoding/binary"
	"math/bits"
	"runtime"

	"qtrace/trace"
)

// pattern is a test on the bits of a page-table entry.
type pattern struct{ mask, bits uint64 }

func (p pattern) matches(entry Entry) bool { return uint64(entry)&p.mask == p.bits }

// entryFormat is one architecture's page-table entry.
type entryFormat struct {
	table, present, writable pattern
	// hinting is a page that is there but made to fault: for NUMA balancing, or by PROT_NONE.
	hinting pattern
	// special is a frame that is not counted as the process's own, such as the zero page.
	special pattern
	// clean is a page that may be written and is read-only until it is. Some CPUs then clear readOnly, with no fault.
	clean    pattern
	readOnly uint64
	frame    uint64
	// alignment is what the kernel's address for physical address 0 is a multiple of.
	alignment uint64
	// mapsLowerHalf says that the lower half of the kernel's addresses has the direct map, and nothing else.
	mapsLowerHalf bool
}

// formats are from arch/x86/include/asm/pgtable_types.h, and pgtable-hwdef.h and pgtable-prot.h of arm64.
var formats = map[string]entryFormat{
	"amd64": {
		table: pattern{0x81, 1}, present: pattern{1, 1}, writable: pattern{2, 2},
		hinting: pattern{0x101, 0x100}, special: pattern{0x200, 0x200},
		frame: 1<<52 - PageSize, alignment: 1 << 30,
	},
	"arm64": {
		table: pattern{3, 3}, present: pattern{1, 1}, writable: pattern{1 << 7, 0},
		// The bit that marks PAGE_NONE has moved between versions. It always has PXN and UXN, which no swap entry has both of.
		hinting: pattern{3<<53 | 1, 3 << 53}, special: pattern{1 << 56, 1 << 56},
		clean: pattern{1<<51 | 1<<7 | 1, 1<<51 | 1<<7 | 1}, readOnly: 1 << 7,
		frame: 1<<48 - PageSize, alignment: 1 << 29, mapsLowerHalf: true,
	},
}

var format = formats[runtime.GOARCH]

// Entry is the lowest page-table entry for an address.
type Entry uint64

// PageState is what an entry says of its page.
type PageState uint8

// The states of a page.
const (
	PageAbsent PageState = iota
	PageSwapped
	PageHinting
	PageZero // only read so far
	PageReadOnly
	PageWritable
)

// State classifies the entry. One under migration looks like one that is swapped.
func (e Entry) State() PageState { return format.state(e) }

func (f *entryFormat) state(e Entry) PageState {
	switch {
	case e == 0:
		return PageAbsent
	case f.hinting.matches(e):
		return PageHinting
	case !f.present.matches(e):
		return PageSwapped
	case f.writable.matches(e):
		return PageWritable
	case f.special.matches(e):
		return PageZero
	}
	return PageReadOnly
}

// dirtied returns an entry as a CPU that tracks dirt would leave it after a write.
func (f *entryFormat) dirtied(e Entry) Entry {
	if f.clean.matches(e) {
		return e &^ Entry(f.readOnly)
	}
	return e
}

// Page returns the physical address of the page that the entry maps, or 0 if it
// maps none at present. x86 inverts the frame of a page that is made to fault.
func (e Entry) Page() uint64 {
	if !format.present.matches(e) {
		return 0
	}
	return e.Frame()
}

// Frame returns the physical address in the entry.
func (e Entry) Frame() uint64 { return uint64(e) & format.frame }

const maxLevels = 5

var (
	pageShift = bits.TrailingZeros64(PageSize)
	indexBits = pageShift - 3
)

// levelShift is the logarithm of what one entry covers, the last level being 1.
func levelShift(level uint32) int { return pageShift + int(level-1)*indexBits }

func entryAddress(table uint64, level uint32, address uint64) uint64 {
	return table + 8*(address>>levelShift(level)&(1<<indexBits-1))
}

// CanWalkPages reports whether the page tables can be read.
func (k *Kernel) CanWalkPages() bool { return k.shared.Paging.Levels != 0 }

// PageTable reads one process's page table, without a lock. It remembers the piece that it
// last read at each level, so it is for one pass over buffers, which often lie side by side.
type PageTable struct {
	kernel *Kernel
	root   uint64
	pieces [maxLevels + 1]tablePiece
}

type tablePiece struct {
	address uint64
	entries [512]byte
}

// PageTable takes [TaskFacts.Pgd].
func (k *Kernel) PageTable(pgd uint64) *PageTable { return &PageTable{kernel: k, root: pgd} }

// Walk calls visit for each entry over a range of whole pages, with the part of
// the range that it covers. The entry of a huge page gets the frame at the start
// of that part, and a page that can be written without a fault is shown as writable.
// It takes time only for the tables that exist.
func (t *PageTable) Walk(pages trace.Range, visit func(part trace.Range, entry Entry, huge bool)) {
	if levels := t.kernel.shared.Paging.Levels; levels != 0 {
		t.walk(t.root, levels, pages.Intersect(trace.Range{End: 1 << min(levelShift(levels)+indexBits, 57)}), visit)
	}
}

func (t *PageTable) walk(table uint64, level uint32, rest trace.Range, visit func(trace.Range, Entry, bool)) {
	for shift := levelShift(level); !rest.Empty(); {
		entry := t.entry(level, entryAddress(table, level, rest.Start))
		part := trace.Range{Start: rest.Start, End: min(rest.End, (rest.Start>>shift+1)<<shift)}
		if level > 1 && format.table.matches(entry) {
			t.walk(t.kernel.shared.Paging.DirectMap+entry.Frame(), level-1, part, visit)
		} else {
			if within := Entry((1<<shift - 1) & format.frame); entry.Page() != 0 {
				entry = entry&^within | Entry(part.Start)&within
			}
			if t.kernel.tracksDirt {
				entry = format.dirtied(entry)
			}
			visit(part, entry, level > 1)
		}
		rest.Start = part.End
	}
}

func (t *PageTable) entry(level uint32, address uint64) Entry {
	piece := &t.pieces[level]
	const size = uint64(len(piece.entries))
	if start := address &^ (size - 1); piece.address != start {
		*piece = tablePiece{address: start}
		copy(piece.entries[:], t.kernel.peek(start, size))
	}
	return Entry(binary.LittleEndian.Uint64(piece.entries[address%size:]))
}
