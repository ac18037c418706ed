package alloc

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/btree"
	"golang.org/x/sys/unix"
)

var seeds = flag.Uint64("seeds", 8, "how many seeds each property test runs")

const steps = 300

func eachSeed(t *testing.T, test func(*testing.T, *rand.Rand)) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 0))) })
		if t.Failed() { // what it left behind would fail the rest
			return
		}
	}
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// A claim is a buffer or a guard, as its owner knows it.
type claim struct {
	mem      []byte
	kept     span // from a child
	stamp    byte // fills a buffer; 0 for a guard or adopted memory
	parts    int  // announced
	release  func() error
	backing  Backing
	isRecord bool
}

// A world is a random sequence of calls and what should follow from them.
type world struct {
	*testing.T
	rand       *rand.Rand
	spy        *spy
	allocators []*Allocator
	owned      []claim // memory of the test's own
	claims     []claim
	injected   bool // the current step met a failure
}

func newWorld(t *testing.T, r *rand.Rand) *world {
	w := &world{T: t, rand: r, spy: watch(t)}
	l := newLender(t)
	l.decline = ResourceCQ
	w.allocators = []*Allocator{
		{},
		{Fork: DontFork},
		{Fork: DontFork, Populate: true},
		{Backing: Heap},
		{Fork: DontFork, Backing: Heap},
		{Fork: DontFork, Backing: PreferContig},
		{Fork: DontFork, Custom: l},
		{Fork: DontFork, Extern: externLender{l}},
	}
	w.owned = []claim{{mem: region(t, 48*pageSize, 0)}}
	if *withHuge {
		w.allocators = append(w.allocators, &Allocator{Fork: DontFork, Backing: Huge}, &Allocator{Fork: DontFork, Backing: All})
		w.owned = append(w.owned, claim{mem: region(t, 6*hugePage, unix.MAP_HUGETLB), backing: Huge})
	}
	return w
}

func (c *claim) pages(mem []byte) span {
	if c.backing == Huge {
		return spanOf(mem).round(hugePage)
	}
	return spanOf(mem).round(pageSize)
}

// arm makes one of the next few calls fail. Advice fails half way, as it does
// when the kernel has changed some of a range's mappings and cannot split the next.
func (w *world) arm() {
	countdown := pick(w.rand, 0, 0, 0, 1, 1, 2, 3)
	w.spy.tamper = func(c *call) unix.Errno {
		// A marker has no result, and a heap that cannot shrink just stays large.
		if countdown--; countdown != -1 || isMarker(c) || c.trap == unix.SYS_MUNMAP && c.length >= hugePage {
			return 0
		}
		w.injected = true
		if c.trap != unix.SYS_MADVISE {
			return unix.ENOMEM
		}
		done := w.rand.IntN(int(c.length)/pageSize+1) * pageSize
		_, _ = realCall(c.trap, c.addr, uintptr(done), c.advice, 0, 0, 0)
		return unix.EAGAIN
	}
}

// failed reports whether a call failed, which only an injected failure may make it do.
func (w *world) failed(err error) bool {
	w.Helper()
	if err != nil && (!w.injected || !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EAGAIN)) {
		w.Fatal(err)
	}
	return err != nil
}

func (w *world) allocate() {
	a, r := pick(w.rand, w.allocators...), w.rand
	parts := []Spec{{Kind: Doorbell, Size: 8}}
	if r.IntN(5) > 0 {
		parts = nil
		for _, kind := range pick(r, []Kind{CQ}, []Kind{WRID}, []Kind{SRQ, Index}, []Kind{SQ, SGE, RQ}) {
			parts = append(parts, Spec{Kind: kind, Size: 1 + r.IntN(pick(r, 100, 5*pageSize, 100*pageSize)), Align: pick(r, 0, 0, 64)})
		}
		if a.Extern == nil {
			parts[0].Align = pick(r, 0, 0, 4*pageSize)
		}
	}
	b, err := a.Alloc(parts...)
	if w.failed(err) {
		return
	}
	c := claim{mem: b.Bytes(), stamp: byte(1 + r.IntN(255)), parts: len(parts), release: b.Free, backing: b.Backing()}
	fresh := byte(dirt)
	if c.backing != Custom {
		fresh, c.isRecord = 0, parts[0].Kind == Doorbell
		if a.Fork == DontFork {
			c.kept = c.pages(c.mem)
		}
	}
	if c.backing == Huge { // the last chunk may reach into another huge page
		c.kept = span{address(c.mem), address(c.mem) + uintptr(roundUp(len(c.mem), hugeChunk))}.round(hugePage)
	}
	w.wantFilled(c.mem, fresh)
	for _, part := range parts {
		if mem := b.Part(part.Kind); len(mem) != part.Size || address(mem)%uintptr(max(part.Align, 1)) != 0 {
			w.Fatalf("%+v got %d bytes at %p", part, len(mem), mem)
		}
	}
	copy(c.mem, bytes.Repeat([]byte{c.stamp}, len(c.mem)))
	w.claims = append(w.claims, c)
}

func (w *world) wantFilled(mem []byte, with byte) {
	w.Helper()
	if bytes.Count(mem, []byte{with}) != len(mem) {
		w.Fatalf("the %d bytes at %p are not all %#x", len(mem), mem, with)
	}
}

// protect guards or adopts part of the test's own memory, or of a heap block.
func (w *world) protect() {
	within := pick(w.rand, w.owned...)
	if i := w.rand.IntN(2*len(w.claims) + 1); i < len(w.claims) && w.claims[i].backing == Heap && w.claims[i].stamp != 0 {
		within = w.claims[i]
	}
	start := w.rand.IntN(len(within.mem))
	mem := within.mem[start:][:1+w.rand.IntN(min(len(within.mem)-start, len(within.mem)/3+1))]
	c := claim{mem: mem, kept: within.pages(mem), backing: Adopted}
	if w.rand.IntN(2) == 0 {
		guard, err := Protect(mem, DontFork)
		if w.failed(err) {
			return
		}
		c.release = guard.Release
	} else {
		b, err := (&Allocator{Fork: DontFork}).Adopt(Spec{Kind: MR}, mem)
		if w.failed(err) {
			return
		}
		c.release, c.parts = b.Free, 1
	}
	w.claims = append(w.claims, c)
}

func (w *world) release() {
	i := w.rand.IntN(len(w.claims))
	c := w.claims[i]
	if c.stamp != 0 {
		w.wantFilled(c.mem, c.stamp)
	}
	if !w.failed(c.release()) {
		wantErr(w.T, c.release(), ErrFreed)
		w.claims = slices.Delete(w.claims, i, i+1)
	}
}

// check compares the claims with the kernel's view and with the registry.
func (w *world) check() {
	w.Helper()
	var kept, recordPages []span
	parts := 0
	for _, c := range w.claims {
		if !c.kept.empty() {
			kept = append(kept, c.kept)
		}
		if page := c.pages(c.mem); !c.isRecord {
			parts += c.parts
		} else if !slices.Contains(recordPages, page) {
			recordPages = append(recordPages, page)
		}
	}
	wantDontFork(w.T, kept...)
	if got, want := len(announced(w.T)), parts+len(recordPages); got != want {
		w.Fatalf("%d buffers are announced, want %d", got, want)
	}
}

func TestRandomCallsAgreeWithSmaps(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		w := newWorld(t, r)
		failures := 0
		for step := 0; step < steps || len(w.claims) > 0; step++ {
			w.spy.tamper, w.injected = nil, false
			if r.IntN(3) == 0 && step < steps {
				w.arm()
			}
			if step >= steps || r.IntN(40) < len(w.claims) {
				w.release()
			} else {
				pick(r, w.allocate, w.protect)()
			}
			if w.injected {
				failures++
			}
			w.check()
		}
		if failures < steps/30 {
			t.Errorf("only %d failures were injected", failures)
		}
	})
}

func TestCountsAgreeWithAnArray(t *testing.T) {
	eachSeed(t, func(t *testing.T, r *rand.Rand) {
		var want [64]int
		var held []span
		c := newCounts()
		for range 10 * steps {
			start := uintptr(r.IntN(len(want)))
			s, delta := span{start, start + 1 + uintptr(r.IntN(len(want)-int(start)))}, +1
			if i := r.IntN(12); i < len(held) {
				s, delta, held = held[i], -1, slices.Delete(held, i, i+1)
			} else {
				held = append(held, s)
			}
			c.add(s, delta)
			for i := s.start; i < s.end; i++ {
				want[i] += delta
			}
			var got []int
			runs := 0
			c.each(span{0, uintptr(len(want))}, func(r run) {
				got = append(got, slices.Repeat([]int{r.count}, int(r.end-r.start))...)
				runs++
			})
			if !slices.Equal(got, want[:]) || runs != len(slices.Compact(slices.Clone(got))) {
				t.Fatalf("got %v in %d runs\nwant %v, merged", got, runs, want)
			}
		}
	})
}

func TestCountsAreLogarithmic(t *testing.T) {
	comparisons := func(ranges uintptr) (n int) {
		c := counts{runs: btree.NewG(treeDegree, func(a, b run) bool { n++; return a.end < b.end })}
		for i := range ranges {
			c.add(span{4 * i, 4*i + 1}, +1)
		}
		n = 0
		for i := uintptr(0); i < ranges; i += ranges / 100 {
			s := span{4*i + 2, 4*i + 3}
			c.add(s, +1)
			c.add(s, -c.highest(s))
		}
		return n
	}
	// The logarithm grows by a factor of 2.5.
	if few, many := comparisons(100), comparisons(100_000); many > 3*few {
		t.Errorf("%d comparisons among 100 ranges, but %d among 100,000", few, many)
	}
}
