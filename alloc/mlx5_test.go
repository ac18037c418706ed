package alloc

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAllocTypeVariables(t *testing.T) {
	s := watch(t)
	device := fakeDevice(t)
	for variable, kind := range map[string]Kind{
		"MLX_QP_ALLOC_TYPE": SQ, "MLX_CQ_ALLOC_TYPE": CQ, "MLX_SRQ_ALLOC_TYPE": SRQ, "MLX_RWQ_ALLOC_TYPE": RWQ,
	} {
		for _, c := range []struct {
			value        string
			huge, contig bool // are to be had
			want         Backing
			err          error
		}{
			{value: "", want: Mmap},
			{value: "anon", contig: true, want: Heap},
			{value: "HUGE", contig: true, err: ErrNoHugePages},
			{value: "HUGE", huge: true, want: Huge},
			{value: "CONTIG", err: ErrNoDevice},
			{value: "Contig", contig: true, want: Contig},
			{value: "PREFER_HUGE", contig: true, want: Heap},
			{value: "PREFER_HUGE", huge: true, want: Huge},
			{value: "PREFER_CONTIG", want: Heap},
			{value: "PREFER_CONTIG", contig: true, want: Contig},
			{value: "ALL", huge: true, contig: true, want: Huge},
			{value: "ALL", contig: true, want: Contig},
			{value: "ALL", want: Heap},
			{value: "PREFER-HUGE", err: ErrConfig},
		} {
			if c.huge && !*withHuge {
				continue
			}
			t.Setenv(variable, c.value)
			a := &Allocator{Env: true, Fork: DontFork}
			if c.contig {
				a.Device = device
			}
			s.refuse(unix.ENOMEM, func(call *call) bool { return !c.huge && isMmap(unix.MAP_HUGETLB)(call) })
			b, err := a.Alloc(Spec{Kind: kind, Size: 100})
			if !errors.Is(err, c.err) || err == nil && b.Backing() != c.want {
				t.Fatalf("%s=%s: got %+v, %v; want %+v", variable, c.value, b, err, c)
			}
			if err == nil {
				must(t, b.Free())
			} else if errors.Is(err, ErrConfig) && !strings.Contains(err.Error(), variable) {
				t.Errorf("%q does not name %s", err, variable)
			}
		}
		// The bad value stays set, and concerns neither other kinds nor other allocators.
		allocate(t, &Allocator{Env: true}, Spec{Kind: MR, Size: 1})
		allocate(t, new(Allocator), Spec{Kind: kind, Size: 1})
	}
}

func TestContigAsksForEverSmallerBlocks(t *testing.T) {
	s := watch(t)
	a := &Allocator{Backing: Contig, Device: fakeDevice(t), Env: true, Quiet: true}
	ring := Spec{Kind: CQ, Size: 1 << 20}
	orders := func(errno unix.Errno, want ...int) {
		t.Helper()
		var got []int
		s.tamper = func(c *call) unix.Errno {
			got = append(got, int(c.offset)/pageSize-1<<8)
			return errno
		}
		_, err := a.Alloc(ring)
		if wantErr(t, err, ErrNoDevice, errno); !slices.Equal(got, want) {
			t.Errorf("asked for the orders %v, want %v", got, want)
		}
	}
	orders(unix.ENOSYS, 20, 19, 18, 17, 16, 15, 14, 13, 12)
	orders(unix.EINVAL, 20)
	t.Setenv("MLX_CQ_MAX_LOG2_CONTIG_BSIZE", "18")
	t.Setenv("MLX_CQ_MIN_LOG2_CONTIG_BSIZE", "17")
	orders(unix.ENOMEM, 18, 17)
	for _, bad := range []string{"11", "19", "big"} {
		t.Setenv("MLX_CQ_MIN_LOG2_CONTIG_BSIZE", bad)
		_, err := a.Alloc(ring)
		wantErr(t, err, ErrConfig)
	}
}

func TestCustomAllocator(t *testing.T) {
	s := watch(t)
	l := newLender(t)
	a := &Allocator{Custom: l, Fork: DontFork, Populate: true}
	for kind, want := range map[Kind]request{
		SQ:       {size: pageSize, align: pageSize, resource: 0x100000001},
		RWQ:      {size: pageSize, align: pageSize, resource: 0x100000002},
		Doorbell: {size: 8, align: 8, resource: 0x100000003},
		SRQ:      {size: 8, align: pageSize, resource: 0x100000004},
		CQ:       {size: pageSize, align: pageSize, resource: 0x100000005},
	} {
		b := allocate(t, a, Spec{Kind: kind, Size: 8})
		if got := l.asked[len(l.asked)-1]; got != want || b.Backing() != Custom || bytes.Count(b.Bytes(), []byte{dirt}) != 8 {
			t.Errorf("%v: asked for %+v, want %+v; got %v memory %x", kind, got, want, b.Backing(), b.Bytes())
		}
		if got := want.resource.Kind(); got != kind && (kind != SQ || got != Queue) {
			t.Errorf("resource %#x is of kind %v", want.resource, got)
		}
	}
	if s.count(isAdvice(unix.MADV_DONTFORK)) > 0 {
		t.Error("custom memory was advised")
	}
}

func TestPrecedence(t *testing.T) {
	watch(t)
	t.Setenv("MLX_CQ_ALLOC_TYPE", "CONTIG")
	l := newLender(t)
	l.decline = ResourceCQ
	both := &Allocator{Custom: l, Extern: externLender{l}, Env: true}
	for _, c := range []struct {
		allocator *Allocator
		kind      Kind
		want      Backing
	}{
		{both, SRQ, Custom},
		{both, CQ, Heap},
		{both, MR, Extern},
		{&Allocator{Extern: externLender{l}, Env: true}, CQ, Extern},
		{&Allocator{Extern: externLender{l}}, Doorbell, Extern},
		{&Allocator{Backing: Contig}, Doorbell, Heap},
	} {
		b := allocate(t, c.allocator, Spec{Kind: c.kind, Size: 8})
		if zero := b.Bytes()[0] == 0; b.Backing() != c.want || zero == (c.want == Custom) {
			t.Errorf("%v: got %v memory %x, want %v", c.kind, b.Backing(), b.Bytes(), c.want)
		}
	}
}

// A fixedBlock answers every request in the same way.
type fixedBlock struct {
	mem   []byte
	err   error
	freed int
}

func (f *fixedBlock) Alloc(int, int, Resource) ([]byte, error) { return f.mem, f.err }
func (f *fixedBlock) Free([]byte, Resource)                    { f.freed++ }

type fixedExtern struct{ *fixedBlock }

func (f fixedExtern) Alloc(int) ([]byte, error) { return f.mem, f.err }
func (f fixedExtern) Free([]byte)               { f.freed++ }

func TestUnusableBlocks(t *testing.T) {
	s := watch(t)
	mem := region(t, 2*pageSize, 0)
	for _, c := range []struct {
		block fixedBlock
		want  error
		freed int
	}{
		{fixedBlock{mem: mem[:pageSize-1]}, ErrBlock, 1},
		{fixedBlock{mem: mem[8:]}, ErrBlock, 1},
		{fixedBlock{}, ErrBlock, 0},
		{fixedBlock{err: unix.EDQUOT}, unix.EDQUOT, 0},
	} {
		for _, a := range []*Allocator{{Custom: &c.block}, {Extern: fixedExtern{&c.block}, Fork: DontFork}} {
			c.block.freed = 0
			_, err := a.Alloc(Spec{Kind: CQ, Size: pageSize})
			if wantErr(t, err, c.want); c.block.freed != c.freed {
				t.Errorf("%v: handed back %d times, want %d", err, c.block.freed, c.freed)
			}
			s.wantNothingLeft(t)
		}
	}
}
