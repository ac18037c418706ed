package alloc

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"
)

// BenchmarkTracker protects and releases one range among many separate ones.
// The kernel is left out, since it allows only vm.max_map_count of them.
func BenchmarkTracker(b *testing.B) {
	defer func() { memoryCall = realCall }()
	memoryCall = func(_, _, _, _, _, _, _ uintptr) (uintptr, unix.Errno) { return 0, 0 }
	page := func(i int) span { return span{uintptr(i * pageSize), uintptr((i + 1) * pageSize)} }
	for ranges := 100; ranges <= 1_000_000; ranges *= 10 {
		b.Run(fmt.Sprint("ranges=", ranges), func(b *testing.B) {
			t, r := forkTracker{counts: newCounts()}, rand.New(rand.NewPCG(1, 0))
			for _, i := range r.Perm(ranges) {
				must(b, t.hold(page(4*i)))
			}
			for b.Loop() {
				s := page(4*r.IntN(ranges) + 2)
				if t.hold(s) != nil || t.release(s) != nil {
					b.Fatal("the tracker failed")
				}
			}
		})
	}
}
