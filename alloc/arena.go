package alloc

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"

	"github.com/google/btree"
	"golang.org/x/sys/unix"
)

// heap is the process's shared heap. Like glibc's, it keeps up to 32 MiB
// mapped when idle, so that a queue that is freed and created again costs no mmap.
var heap = newArena(arenaShape{
	backing: Heap, flags: unix.MAP_PRIVATE | unix.MAP_ANONYMOUS,
	page: pageSize, unit: pageSize, growth: 4 << 20, idleLimit: 32 << 20,
})

// hugeChunk is MLX5_Q_CHUNK_SIZE.
const hugeChunk = 32 << 10

// takeHuge uses an arena for each Allocator, because advice covers a whole
// huge page and so must suit every buffer in it. The pages are shared, like
// the provider's System V segments: a private huge page that is written after
// a fork needs a second reserved page, or the child dies of SIGBUS.
func (a *Allocator) takeHuge(r request) (block, error) {
	a.hugeOnce.Do(func() {
		var page int
		if page, a.hugeErr = defaultHugePageSize(); a.hugeErr == nil {
			a.huge = newArena(arenaShape{
				backing: Huge, flags: unix.MAP_SHARED | unix.MAP_ANONYMOUS | unix.MAP_HUGETLB,
				page: page, unit: max(hugeChunk, pageSize), growth: page,
			})
		}
	})
	if a.hugeErr != nil {
		return block{}, fmt.Errorf("%w: %w", ErrNoHugePages, a.hugeErr)
	}
	return a.huge.take(r.size, r.align)
}

type arenaShape struct {
	backing   Backing
	flags     int // of mmap
	page      int // a segment is a multiple of this
	unit      int // a block is a multiple of this
	growth    int // the least size of a segment
	idleLimit int // the largest empty segment to keep
}

// An arena carves blocks from large mappings by best fit, and joins free
// neighbours. Its bookkeeping lies outside the memory, which may be DONTFORK.
type arena struct {
	arenaShape
	mu     sync.Mutex
	bySize *btree.BTreeG[extent]
	idle   *segment // the one empty segment that is kept
}

// A segment is one mapping of an arena.
type segment struct {
	arena *arena
	mem   []byte
	// edges has, for each boundary between units, the size of the free extent
	// that starts or ends there, or zero. Adjacent free extents are always joined.
	edges []int
}

func (s *segment) edge(offset int) *int {
	return &s.edges[offset>>bits.TrailingZeros(uint(s.arena.unit))]
}

// An extent is a free run within a segment.
type extent struct {
	size    int
	start   uintptr
	segment *segment
}

func (e extent) offset() int { return int(e.start - address(e.segment.mem)) }

func newArena(shape arenaShape) *arena {
	return &arena{arenaShape: shape, bySize: btree.NewG(treeDegree, func(a, b extent) bool {
		return a.size < b.size || a.size == b.size && a.start < b.start
	})}
}

func (a *arena) take(size, align int) (block, error) {
	size, align = roundUp(size, a.unit), max(align, a.unit)
	a.mu.Lock()
	defer a.mu.Unlock()

	// An extent with this much slack fits wherever it starts.
	var found extent
	a.bySize.AscendGreaterOrEqual(extent{size: size + align - a.unit}, func(e extent) bool {
		found = e
		return false
	})
	if found.segment != nil {
		a.remove(found.segment, found.offset(), found.size)
	} else {
		s, err := a.grow(size, align)
		if err != nil {
			return block{}, err
		}
		found = extent{len(s.mem), address(s.mem), s}
	}

	s, offset := found.segment, found.offset()
	if s == a.idle {
		a.idle = nil
	}
	lead := int(roundUp(found.start, uintptr(align)) - found.start)
	a.insert(s, offset, lead)
	a.insert(s, offset+lead+size, found.size-lead-size)
	return block{mem: s.mem[offset+lead:][:size:size], backing: a.backing, origin: s}, nil
}

func (a *arena) grow(size, align int) (*segment, error) {
	mem, err := mapAligned(roundUp(max(size, a.growth), a.page), max(align, a.page), a.page, a.flags)
	if err == nil {
		return &segment{arena: a, mem: mem, edges: make([]int, len(mem)/a.unit+1)}, nil
	}
	explained := explainMapping(err)
	if a.backing == Huge && !errors.Is(explained, ErrMapCount) {
		return nil, fmt.Errorf("%w: %w", ErrNoHugePages, err)
	}
	return nil, explained
}

func (a *arena) insert(s *segment, offset, size int) {
	if size > 0 {
		*s.edge(offset), *s.edge(offset + size) = size, size
		a.bySize.ReplaceOrInsert(extent{size, address(s.mem) + uintptr(offset), s})
	}
}

func (a *arena) remove(s *segment, offset, size int) {
	if size > 0 {
		*s.edge(offset), *s.edge(offset + size) = 0, 0
		a.bySize.Delete(extent{size: size, start: address(s.mem) + uintptr(offset)})
	}
}

func (s *segment) giveBack(mem []byte, cache bool) error {
	a := s.arena
	a.mu.Lock()
	defer a.mu.Unlock()
	offset := int(address(mem) - address(s.mem))
	before, after := *s.edge(offset), *s.edge(offset + len(mem))
	a.remove(s, offset-before, before)
	a.remove(s, offset+len(mem), after)
	size := before + len(mem) + after
	a.insert(s, offset-before, size)
	if size < len(s.mem) {
		return nil
	}
	if cache && size <= a.idleLimit {
		s, a.idle = a.idle, s
	}
	// A segment that cannot be unmapped now stays in use as free space.
	if s != nil && tracker.unmap(s.mem, span{}) == nil {
		a.remove(s, 0, len(s.mem))
	}
	return nil
}
