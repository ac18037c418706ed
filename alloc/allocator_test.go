package alloc

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestWhichPagesArePresent(t *testing.T) {
	const pages = 20
	for name, c := range map[string]struct {
		allocator *Allocator
		spec      Spec
		want      int
	}{
		"lazy":              {&Allocator{}, Spec{Kind: CQ}, 0},
		"lazy and dontfork": {&Allocator{Fork: DontFork}, Spec{Kind: CQ}, 0},
		"populated":         {&Allocator{Populate: true}, Spec{Kind: SQ}, pages},
		"aligned":           {&Allocator{Populate: true}, Spec{Kind: SQ, Align: 1 << 20}, pages},
		"heap":              {&Allocator{Backing: Heap}, Spec{Kind: CQ}, pages},
		"wrid":              {&Allocator{}, Spec{Kind: WRID}, pages},
	} {
		t.Run(name, func(t *testing.T) {
			watch(t)
			must(t, unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0))
			c.spec.Size = pages*pageSize - 1
			mem := allocate(t, c.allocator, c.spec).Bytes()
			if got := writable(t, mem); got != c.want {
				t.Errorf("%d pages are present, want %d", got, c.want)
			}
			if len(mem) != c.spec.Size || cap(mem) != len(mem) || address(mem)%uintptr(max(pageSize, c.spec.Align)) != 0 {
				t.Errorf("got %d of %d bytes at %p", len(mem), cap(mem), mem)
			}
		})
	}
}

func TestPopulateKeepsContents(t *testing.T) {
	for name, errno := range map[string]unix.Errno{"by advice": 0, "before Linux 5.14": unix.EINVAL} {
		t.Run(name, func(t *testing.T) {
			watch(t).refuse(errno, isAdvice(unix.MADV_POPULATE_WRITE))
			mem := region(t, 4*pageSize, 0)[pageSize-3 : 3*pageSize+1]
			copy(mem, "kept")
			b, err := (&Allocator{Populate: true}).Adopt(Spec{Kind: Queue}, mem)
			must(t, err)
			if n := writable(t, mem); n != 4 || !bytes.HasPrefix(mem, []byte("kept\x00")) {
				t.Errorf("%d of 4 pages are present, and they start with %q", n, mem[:5])
			}
			must(t, b.Free())
		})
	}
}

func TestPopulateShortfall(t *testing.T) {
	s := watch(t)
	a := &Allocator{Populate: true, Fork: DontFork}
	s.tamper = func(c *call) unix.Errno { // what the kernel does when it runs short
		c.flags &^= unix.MAP_POPULATE
		return 0
	}
	_, err := a.Alloc(Spec{Kind: SQ, Size: 600 * pageSize})
	wantErr(t, err, ErrPopulate)
	s.wantNothingLeft(t)

	s.tamper = nil
	file := fakeDevice(t)
	must(t, file.Truncate(int64(pageSize)))
	pastTheEnd, err := unix.Mmap(int(file.Fd()), 0, 2*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	_, err = a.Adopt(Spec{Kind: SQ}, pastTheEnd)
	wantErr(t, err, ErrPopulate, unix.EFAULT)
	s.wantNothingLeft(t)
	must(t, unix.Munmap(pastTheEnd))
}

func TestBadInput(t *testing.T) {
	s := watch(t)
	cq := Spec{Kind: CQ, Size: 1}
	for _, c := range []struct {
		want  error
		parts []Spec
	}{
		{ErrSize, []Spec{{Kind: CQ}}},
		{ErrSize, []Spec{{Kind: CQ, Size: -1}}},
		{ErrSize, []Spec{{Kind: CQ, Size: math.MinInt}}},
		{ErrSize, []Spec{{Kind: CQ, Size: math.MaxInt}}},
		{ErrSize, []Spec{cq, {Kind: SQ, Size: math.MaxInt - 1}}},
		{ErrAlign, []Spec{{Kind: CQ, Size: 1, Align: 3}}},
		{ErrAlign, []Spec{{Kind: CQ, Size: 1, Align: math.MinInt}}},
		{ErrAlign, []Spec{{Kind: CQ, Size: 1, Align: 1 << 62}}},
		{ErrSpec, nil},
		{ErrSpec, []Spec{{Size: 1}}},
		{ErrSpec, []Spec{{Kind: 200, Size: 1}}},
		{ErrSpec, []Spec{{Kind: CQ, Size: 1, Object: 200}}},
		{ErrSpec, []Spec{{Kind: CQ, Size: 1, Name: strings.Repeat("x", 33)}}},
		{ErrSpec, []Spec{{Kind: CQ, Size: 1, Name: "a\x00b"}}},
		{ErrSpec, []Spec{cq, cq}},
		{ErrSpec, []Spec{cq, {Kind: SQ, Size: 1}, {Kind: RQ, Size: 1}, {Kind: SGE, Size: 1}, {Kind: MR, Size: 1}}},
		{ErrNoMemory, []Spec{{Kind: CQ, Size: maxSize}}},
		{ErrNoMemory, []Spec{{Kind: CQ, Size: 1, Align: maxSize}}},
		{ErrNoMemory, []Spec{{Kind: SQ, Size: maxSize, Align: maxSize}, {Kind: SGE, Size: maxSize}, {Kind: RQ, Size: maxSize, Align: maxSize}}},
	} {
		for _, backing := range []Backing{Mmap, Heap, All} {
			b, err := (&Allocator{Backing: backing, Fork: DontFork, Populate: true}).Alloc(c.parts...)
			if wantErr(t, err, c.want); b != nil {
				t.Errorf("%+v: a buffer came with the error", c.parts)
			}
		}
		s.wantNothingLeft(t)
	}
	for _, a := range []*Allocator{{Backing: Custom}, {Backing: 200}, {Fork: 200}} {
		_, err := a.Alloc(cq)
		wantErr(t, err, ErrConfig)
	}
	_, err := new(Allocator).Adopt(cq, nil)
	wantErr(t, err, ErrSize)
	_, err = (&Allocator{Backing: Huge, Fork: DontFork}).Alloc(Spec{Kind: CQ, Size: 1 << 45})
	wantErr(t, err, ErrNoHugePages)
}

func TestFailedAdviceReturnsTheBlock(t *testing.T) {
	s := watch(t)
	s.refuse(unix.EAGAIN, isAdvice(unix.MADV_DONTFORK))
	l := newLender(t)
	for _, a := range []*Allocator{{}, {Backing: Heap}, {Backing: Contig, Device: fakeDevice(t)}, {Extern: externLender{l}}} {
		a.Fork = DontFork
		for _, kind := range []Kind{CQ, Doorbell} {
			_, err := a.Alloc(Spec{Kind: kind, Size: 8})
			wantErr(t, err, ErrNoMemory, unix.EAGAIN)
			s.wantNothingLeft(t)
		}
	}
}

func TestFreeTwice(t *testing.T) {
	watch(t)
	for _, a := range []*Allocator{{}, {Backing: Heap}, {Custom: newLender(t)}} {
		for _, kind := range []Kind{CQ, Doorbell} {
			b := allocate(t, a, Spec{Kind: kind, Size: 8})
			must(t, b.Free())
			next := allocate(t, a, Spec{Kind: kind, Size: 8}) // most likely at the same address
			wantErr(t, b.Free(), ErrFreed)
			if next.Bytes()[0]++; b.Bytes() != nil || b.Part(kind) != nil {
				t.Error("a freed buffer still has memory")
			}
		}
	}
	wantErr(t, (*Buffer)(nil).Free(), ErrFreed)
	wantErr(t, new(Buffer).Free(), ErrFreed)
}

func TestHeapReusesAndJoinsBlocks(t *testing.T) {
	s := watch(t)
	a := &Allocator{Backing: Heap, Quiet: true}
	var blocks []*Buffer
	for range 4 {
		blocks = append(blocks, allocate(t, a, Spec{Kind: CQ, Size: pageSize}))
	}
	first := address(blocks[0].Bytes())
	for _, i := range []int{0, 2, 1} {
		must(t, blocks[i].Free())
	}
	joined := allocate(t, a, Spec{Kind: CQ, Size: 3 * pageSize})
	if got, mmaps := address(joined.Bytes()), s.count(isMmap(0)); got != first || mmaps != 1 {
		t.Errorf("three free neighbours at %#x, but got %#x after %d mmap calls", first, got, mmaps)
	}
}

func TestDoorbellRecordsSharePages(t *testing.T) {
	s := watch(t)
	a := &Allocator{Fork: DontFork}
	var records []*Buffer
	for range pageSize/64 + 1 {
		records = append(records, allocate(t, a, Spec{Kind: Doorbell, Size: 8}))
	}
	last := records[len(records)-1]
	page := spanOf(records[0].Bytes()).round(pageSize)
	wantDontFork(t, page, spanOf(last.Bytes()).round(pageSize))
	if n := s.count(isAdvice(unix.MADV_DONTFORK)); n != 2 {
		t.Errorf("%d DONTFORK calls for two pages", n)
	}
	must(t, last.Free())
	wantDontFork(t, page)

	records[3].Bytes()[0] = 1
	must(t, records[5].Free())
	must(t, records[3].Free())
	if mem := allocate(t, a, Spec{Kind: Doorbell, Size: 8}).Bytes(); address(mem) != page.start+3*64 || mem[0] != 0 {
		t.Errorf("got %v at %p, want zeros in the lowest free slot of the page at %#x", mem, mem, page.start)
	}
}

func TestEntries(t *testing.T) {
	mem := region(t, pageSize, 0)
	words, err := Entries[[3]uint32](mem[:100])
	must(t, err)
	if words[1][0] = math.MaxUint32; len(words) != 8 || mem[12] != 0xff {
		t.Errorf("got %d entries over %v", len(words), mem[:16])
	}
	_, err = Entries[struct{ next [1]*int }](mem)
	wantErr(t, err, ErrSpec)
	_, err = Entries[string](mem)
	wantErr(t, err, ErrSpec)
	_, err = Entries[struct{}](mem)
	wantErr(t, err, ErrSize)
	_, err = Entries[uint64](nil)
	wantErr(t, err, ErrSize)
	_, err = Entries[uint64](mem[1:])
	wantErr(t, err, ErrAlign)
}

func TestConcurrentUse(t *testing.T) {
	watch(t)
	shared := region(t, 8*pageSize, 0)
	allocators := []*Allocator{{Fork: DontFork}, {Fork: DontFork, Backing: Heap}, {Custom: newLender(t)}}
	use := func(id byte, i int) error {
		guard, err := Protect(shared[i%5*pageSize:][:3*pageSize], DontFork)
		if err != nil {
			return err
		}
		b, err := allocators[i%3].Alloc([]Spec{{Kind: SQ, Size: 1 + i*100}, {Kind: Doorbell, Size: 8}}[i%2])
		if err != nil {
			return err
		}
		mem := b.Bytes()
		copy(mem, bytes.Repeat([]byte{id}, len(mem)))
		if err := guard.Release(); err != nil {
			return err
		}
		if bytes.Count(mem, []byte{id}) != len(mem) {
			return fmt.Errorf("the buffer at %p has two owners", mem)
		}
		freed := make(chan error)
		go func() { freed <- b.Free() }()
		if mine, theirs := b.Free(), <-freed; (mine == nil) == (theirs == nil) {
			return fmt.Errorf("two calls of Free at once gave %w and %w", mine, theirs)
		}
		return nil
	}
	var wg sync.WaitGroup
	for id := range byte(8) {
		wg.Go(func() {
			for i := range 200 {
				if err := use(id, i); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}
