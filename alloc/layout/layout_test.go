package layout

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
)

func shape(q *Queue) string {
	var rings []string
	for _, r := range q.Rings {
		rings = append(rings, fmt.Sprintf("%v %dx%d", r.Kind, r.Entries, r.Stride))
	}
	return strings.Join(rings, ", ")
}

func TestSizes(t *testing.T) {
	a := new(alloc.Allocator)
	one := Work{100, 1}
	want := func(want string) func(*Queue, error) {
		return func(q *Queue, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			if got := shape(q); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
			if err := q.Free(); err != nil {
				t.Error(err)
			}
			if err := q.Free(); !errors.Is(err, alloc.ErrFreed) {
				t.Errorf("second Free: %v", err)
			}
		}
	}
	want("cq 64x64")(HNS.CQ(a, 1, 1))
	want("sq 64x64")(HNS.QP(a, 1, Work{1, 2}, Work{}))
	want("sq 128x64, sge 1024x16, rq 64x64")(HNS.QP(a, 1, Work{100, 7}, Work{2, 3}))
	want("srq 128x16, index 128x4")(HNS.SRQ(a, 1, one))
	want("cq 128x32")(Erdma.CQ(a, 1, 128))
	want("sq 512x32, rq 128x32")(Erdma.QP(a, 1, one, one))
	want("cq 256x64")(MLX5.CQ(a, 1, 128))
	want("rq 128x16, sq 512x64")(MLX5.QP(a, 1, one, one))
	want("srq 256x32")(MLX5.SRQ(a, 1, one))
	want("rwq 4x16")(MLX5.RWQ(a, 1, Work{1, 0}))
	want("cq 256x32")(Mthca.CQ(a, 1, 128))
	want("rq 128x64, sq 128x128")(Mthca.QP(a, 1, Work{100, 3}, one))
	want("srq 256x64")(Mthca.SRQ(a, 1, Work{128, 1}))
}

func TestOffsets(t *testing.T) {
	for _, c := range []struct {
		provider   Provider
		send, recv Work
		want       []int
	}{
		{HNS, Work{128, 4}, Work{128, 1}, []int{0, 8192, 12288}},
		{Erdma, Work{1, 1}, Work{1, 1}, []int{0, 4096}},
		{MLX5, Work{1024, 1}, Work{8, 1}, []int{0, 128}},
		{Mthca, Work{8, 8}, Work{1, 1}, []int{0, 256}},
	} {
		q, err := c.provider.QP(new(alloc.Allocator), 1, c.send, c.recv)
		if err != nil {
			t.Fatal(err)
		}
		var got []int
		for _, r := range q.Rings {
			got = append(got, int(uintptr(unsafe.Pointer(&r.Bytes[0]))-uintptr(unsafe.Pointer(&q.Rings[0].Bytes[0]))))
		}
		if err := q.Free(); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: offsets %v, want %v; Free: %v", providers[c.provider].name, got, c.want, err)
		}
	}
}

func TestBadInput(t *testing.T) {
	a := new(alloc.Allocator)
	want := func(want error) func(*Queue, error) {
		return func(q *Queue, err error) {
			t.Helper()
			if q != nil || !errors.Is(err, want) {
				t.Errorf("got error %v, want %v", err, want)
			}
		}
	}
	want(alloc.ErrSize)(HNS.CQ(a, 1, 0))
	want(alloc.ErrSize)(HNS.CQ(a, 1, 1<<62))
	want(alloc.ErrSize)(HNS.QP(a, 1, Work{1, -1}, Work{}))
	want(alloc.ErrSize)(HNS.QP(a, 1, Work{1, 1}, Work{-1, 1}))
	want(alloc.ErrConfig)(HNS.CQ(nil, 1, 1))
	want(alloc.ErrConfig)(Provider(9).CQ(a, 1, 1))
	want(errors.ErrUnsupported)(Erdma.SRQ(a, 1, Work{1, 1}))
	want(errors.ErrUnsupported)(HNS.RWQ(a, 1, Work{1, 1}))
}

// rationed gives out a set number of blocks, and insists on getting the newest back first.
type rationed struct {
	t    *testing.T
	left int
	lent [][]byte
}

var errRation = errors.New("no more")

func (r *rationed) Alloc(size int) ([]byte, error) {
	if r.left--; r.left < 0 {
		return nil, errRation
	}
	mem, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	r.lent = append(r.lent, mem)
	return mem, err
}

func (r *rationed) Free(mem []byte) {
	last := len(r.lent) - 1
	if &r.lent[last][0] != &mem[0] || len(mem)%os.Getpagesize() != 0 {
		r.t.Error("freed out of order")
	}
	r.lent = r.lent[:last]
	if err := unix.Munmap(mem); err != nil {
		r.t.Error(err)
	}
}

func TestUnwindsAtEveryStep(t *testing.T) {
	const blocks = 4 // ring, index queue, wrid array, doorbell page
	for ration := range blocks + 1 {
		r := &rationed{t: t, left: ration}
		q, err := HNS.SRQ(&alloc.Allocator{Extern: r, Fork: alloc.DontFork}, 1, Work{100, 1})
		if ration == blocks && err == nil {
			err = q.Free()
		}
		if errors.Is(err, errRation) != (ration < blocks) || len(r.lent) > 0 {
			t.Errorf("with %d blocks: error %v, %d not returned", ration, err, len(r.lent))
		}
	}
}
