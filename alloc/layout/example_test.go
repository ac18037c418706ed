package layout_test

import (
	"fmt"
	"log"

	"qtrace/alloc"
	"qtrace/alloc/layout"
)

// An hns QP that never faults in the data path: three rings in one populated
// mapping, and wrid arrays that are already touched.
func Example() {
	a := &alloc.Allocator{Populate: true, Fork: alloc.DontForkIfNeeded}
	qp, err := layout.HNS.QP(a, 17, layout.Work{Depth: 128, SGE: 4}, layout.Work{Depth: 128, SGE: 1})
	if err != nil {
		log.Fatal(err)
	}
	for _, ring := range qp.Rings {
		fmt.Printf("%v: %d entries of %d bytes, %d wrids\n", ring.Kind, ring.Entries, ring.Stride, len(ring.WRID))
	}
	fmt.Println(qp.Free())
	// Output:
	// sq: 128 entries of 64 bytes, 128 wrids
	// sge: 256 entries of 16 bytes, 0 wrids
	// rq: 128 entries of 16 bytes, 128 wrids
	// <nil>
}
