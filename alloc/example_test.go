package alloc_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"unsafe"

	"qtrace/alloc"
)

// A completion queue of typed entries, which qtrace reports as `cq 3 "events"`.
func Example() {
	type cqe struct {
		WRID          uint64
		Status, Bytes uint32
	}
	a := &alloc.Allocator{Populate: true}
	cq, err := a.Alloc(alloc.Spec{Kind: alloc.CQ, Number: 3, Name: "events", Size: 1024 * 16})
	if err != nil {
		log.Fatal(err)
	}
	entries, err := alloc.Entries[cqe](cq.Bytes())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d entries like %+v\n", len(entries), entries[0])
	fmt.Println(cq.Free())
	fmt.Println(cq.Free())
	// Output:
	// 1024 entries like {WRID:0 Status:0 Bytes:0}
	// <nil>
	// free cq: already freed
}

// hns maps a QP's three rings at once and populates them, so that no post faults.
func Example_hns() {
	a := &alloc.Allocator{Populate: true, Fork: alloc.DontFork}
	qp, err := a.Alloc(
		alloc.Spec{Kind: alloc.SQ, Number: 17, Size: 128 * 64, Align: 4096},
		alloc.Spec{Kind: alloc.SGE, Number: 17, Size: 256 * 16, Align: 4096},
		alloc.Spec{Kind: alloc.RQ, Number: 17, Size: 128 * 16, Align: 4096},
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(qp.Part(alloc.SQ)), len(qp.Part(alloc.SGE)), len(qp.Part(alloc.RQ)), "in", len(qp.Bytes()))
	fmt.Println(qp.Free())
	// Output:
	// 8192 4096 2048 in 14336
	// <nil>
}

// erdma gives even a small CQ a mapping of its own, so that keeping it from a
// child takes nothing else away.
func Example_erdma() {
	a := &alloc.Allocator{Fork: alloc.DontFork}
	cq, err := a.Alloc(alloc.Spec{Kind: alloc.CQ, Size: 64 * 32})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cq.Backing(), cq.Free())
	// Output: mmap <nil>
}

// mthca takes whole pages from the heap, and gives them back to children when
// it frees them.
func Example_mthca() {
	a := &alloc.Allocator{Backing: alloc.Heap, Fork: alloc.DontFork}
	srq, err := a.Alloc(alloc.Spec{Kind: alloc.SRQ, Size: 256 * 64})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(srq.Backing(), srq.Free())
	// Output: heap <nil>
}

// mlx5 lets the environment choose. Without a device there are no contiguous
// pages, so PREFER_CONTIG falls back and CONTIG fails.
func Example_mlx5() {
	a := &alloc.Allocator{Backing: alloc.Heap, Fork: alloc.DontFork, Env: true}
	for _, value := range []string{"PREFER_CONTIG", "CONTIG", "HUEG", ""} {
		if err := os.Setenv("MLX_CQ_ALLOC_TYPE", value); err != nil {
			log.Fatal(err)
		}
		cq, err := a.Alloc(alloc.Spec{Kind: alloc.CQ, Size: 256 * 64})
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(cq.Backing(), cq.Free())
	}
	// Output:
	// heap <nil>
	// alloc cq: no device supplies contiguous pages: Allocator.Device is not set
	// alloc cq: bad allocator setting: MLX_CQ_ALLOC_TYPE="HUEG"; use ANON, HUGE, CONTIG, PREFER_HUGE, PREFER_CONTIG or ALL
	// heap <nil>
}

// Falling back from huge pages by hand, as PreferHuge does.
func Example_huge() {
	ring := alloc.Spec{Kind: alloc.CQ, Size: 1 << 20}
	cq, err := (&alloc.Allocator{Backing: alloc.Huge}).Alloc(ring)
	if errors.Is(err, alloc.ErrNoHugePages) {
		cq, err = (&alloc.Allocator{Backing: alloc.Heap}).Alloc(ring)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(cq.Bytes()), cq.Free())
	// Output: 1048576 <nil>
}

// Doorbell records share a page, a cache line each.
func Example_doorbell() {
	var a alloc.Allocator
	first, err := a.Alloc(alloc.Spec{Kind: alloc.Doorbell, Size: 8})
	if err != nil {
		log.Fatal(err)
	}
	second, err := a.Alloc(alloc.Spec{Kind: alloc.Doorbell, Size: 8})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("% x\n", second.Bytes())
	fmt.Println(first.Free(), second.Free())
	// Output:
	// 00 00 00 00 00 00 00 00
	// <nil> <nil>
}

// alignedSlice returns garbage-collected memory, which Go does not move.
func alignedSlice(size, align int) []byte {
	mem := make([]byte, size+align)
	return mem[-uintptr(unsafe.Pointer(&mem[0]))%uintptr(align):][:size]
}

// srqOnly supplies SRQs and declines the rest.
type srqOnly struct{}

func (srqOnly) Alloc(size, align int, resource alloc.Resource) ([]byte, error) {
	if resource != alloc.ResourceSRQ {
		return nil, alloc.ErrUseDefault
	}
	return alignedSlice(size, align), nil
}

func (srqOnly) Free(mem []byte, resource alloc.Resource) {
	fmt.Printf("%d bytes of resource %#x came back\n", len(mem), resource)
}

func ExampleCustomAllocator() {
	a := &alloc.Allocator{Custom: srqOnly{}}
	for _, kind := range []alloc.Kind{alloc.SRQ, alloc.CQ} {
		b, err := a.Alloc(alloc.Spec{Kind: kind, Size: 8192})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(kind, b.Backing(), b.Free())
	}
	// Output:
	// 8192 bytes of resource 0x100000004 came back
	// srq custom <nil>
	// cq heap <nil>
}

// goPages supplies every buffer from Go's heap.
type goPages struct{}

func (goPages) Alloc(size int) ([]byte, error) { return alignedSlice(size, os.Getpagesize()), nil }
func (goPages) Free([]byte)                    {}

func ExampleExternAllocator() {
	a := &alloc.Allocator{Extern: goPages{}}
	cq, err := a.Alloc(alloc.Spec{Kind: alloc.CQ, Size: 8192})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cq.Backing(), cq.Free())
	// Output: extern <nil>
}

// Adopt names memory that came from elsewhere.
func ExampleAllocator_Adopt() {
	payload := make([]byte, 1<<20)
	mr, err := (&alloc.Allocator{Populate: true}).Adopt(alloc.Spec{Kind: alloc.MR, Name: "payload"}, payload)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(mr.Backing(), mr.Free(), len(payload))
	// Output: adopted <nil> 1048576
}

// Two registrations overlap. The page that they share stays protected until
// both are gone.
func ExampleProtect() {
	page := os.Getpagesize()
	mem := alignedSlice(3*page, page)
	header, err := alloc.Protect(mem[:page+1], alloc.DontFork)
	if err != nil {
		log.Fatal(err)
	}
	body, err := alloc.Protect(mem[page+1:], alloc.DontFork)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(header.Release(), body.Release())
	fmt.Println(body.Release())
	// Output:
	// <nil> <nil>
	// release: already freed
}
