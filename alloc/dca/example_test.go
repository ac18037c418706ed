package dca_test

import (
	"fmt"
	"log"

	"qtrace/alloc/dca"
)

// A QP has pages from its first post until it has detached and been reclaimed.
func Example() {
	pool, err := dca.NewPool(dca.Config{Unit: 64 << 10, Max: 1 << 20})
	if err != nil {
		log.Fatal(err)
	}
	qp, err := pool.NewQP(128 * 64)
	if err != nil {
		log.Fatal(err)
	}
	for i := range 128 {
		if err := qp.Post(func(ring *dca.Ring) { copy(ring.At(i*64), "a WQE") }); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%+v\n", pool.Stats())

	qp.Detach()
	fmt.Println(pool.Reclaim(), pool.Stats().Bytes)
	fmt.Println(qp.Close(), pool.Close())
	// Output:
	// {Bytes:65536 FreeBytes:57344 SlowPosts:1}
	// <nil> 0
	// <nil> <nil>
}
