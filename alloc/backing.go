package alloc

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Backing is a source of memory.
type Backing uint8

const (
	// Mmap is a private anonymous mapping for each buffer. The kernel supplies
	// zero pages, so it is never cleared by hand.
	Mmap Backing = iota
	// Heap is whole pages from a heap that the process shares, cleared by
	// hand. It is what mlx5 calls ANON.
	Heap
	// Huge is 32 KiB chunks of reserved huge pages, which the buffers of one
	// Allocator share.
	Huge
	// Contig is physically contiguous memory from Allocator.Device. Upstream
	// kernels do not offer it.
	Contig
	// PreferHuge tries Huge, then Heap.
	PreferHuge
	// PreferContig tries Contig, then Heap.
	PreferContig
	// All tries Huge, Contig, then Heap.
	All

	// Extern is reported for memory from Allocator.Extern.
	Extern
	// Custom is reported for memory from Allocator.Custom.
	Custom
	// Adopted is reported for memory given to [Allocator.Adopt].
	Adopted
)

var backings = [...]struct {
	name   string
	tries  []Backing
	mapped bool // the block is a mapping of its own
	dirty  bool // the block must be cleared
}{
	Mmap:         {name: "mmap", tries: []Backing{Mmap}, mapped: true},
	Heap:         {name: "heap", tries: []Backing{Heap}, dirty: true},
	Huge:         {name: "huge", tries: []Backing{Huge}, dirty: true},
	Contig:       {name: "contig", tries: []Backing{Contig}, mapped: true, dirty: true},
	PreferHuge:   {name: "prefer-huge", tries: []Backing{Huge, Heap}},
	PreferContig: {name: "prefer-contig", tries: []Backing{Contig, Heap}},
	All:          {name: "all", tries: []Backing{Huge, Contig, Heap}},
	Extern:       {name: "extern", dirty: true},
	Custom:       {name: "custom"},
	Adopted:      {name: "adopted"},
}

// String returns a lower-case name.
func (b Backing) String() string {
	if b > Adopted {
		return fmt.Sprintf("backing(%d)", uint8(b))
	}
	return backings[b].name
}

// A block is memory as its source gave it.
type block struct {
	mem        []byte
	origin     origin // nil for a mapping of its own and for adopted memory
	backing    Backing
	prefaulted bool // mapped with MAP_POPULATE
}

// An origin takes back the blocks that it gave out. With cache false it keeps
// no mapping for later. Only a doorbell page can fail, and then changes nothing.
type origin interface {
	giveBack(mem []byte, cache bool) error
}

// pageSize is the unit in which the block can be advised.
func (b *block) pageSize() int {
	if s, ok := b.origin.(*segment); ok {
		return s.arena.page
	}
	return pageSize
}

type request struct {
	size, align int // multiples of the page
	resource    Resource
	populate    bool
}

// take tries the chosen backings in turn, and fails as the last one does.
func (a *Allocator) take(r request) (b block, err error) {
	choice := choice{a.Backing, minContigOrder, maxContigOrder}
	if a.Env {
		if err := choice.readEnv(r.resource); err != nil {
			return block{}, err
		}
	}
	for _, backing := range backings[choice.backing].tries {
		switch backing {
		case Heap:
			b, err = heap.take(r.size, r.align)
		case Huge:
			b, err = a.takeHuge(r)
		case Contig:
			b, err = mapContig(a.Device, r, choice)
		default:
			b, err = mapAnonymous(r)
		}
		if err == nil {
			break
		}
	}
	return b, err
}

func mapAnonymous(r request) (block, error) {
	flags := unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	// A larger alignment maps slack, which is not worth populating.
	prefault := r.populate && r.align == pageSize
	if prefault {
		flags |= unix.MAP_POPULATE
	}
	mem, err := mapAligned(r.size, r.align, pageSize, flags)
	if err != nil {
		return block{}, explainMapping(err)
	}
	return block{mem: mem, backing: Mmap, prefaulted: prefault}, nil
}
