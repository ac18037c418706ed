// Gocalls is the Go counterpart of calls.c.
package main

import (
	"runtime"
	"slices"
)

type queue interface{ post(payload []byte) int }

type ring struct{ slots [4096]byte }

//go:noinline
func (r *ring) post(payload []byte) int { return copy(r.slots[:], payload) }

//go:noinline
func leaf(n int) int { return 2 * n }

//go:noinline
func recurse(n int) int {
	if n == 0 {
		return leaf(n)
	}
	return recurse(n-1) + 1
}

//go:noinline
func largeFrame(n int) int {
	var scratch [600]int
	scratch[n] = leaf(n)
	return scratch[n/2]
}

var (
	target  queue = &ring{}
	payload [300]byte
)

//go:noinline
func subject(n int) (sum int) {
	defer func() { sum += leaf(n) }()
	numbers := [...]int{3, 1, 2}
	slices.SortFunc(numbers[:], func(a, b int) int { return leaf(a) - leaf(b) })
	return recurse(n) + largeFrame(n) + target.post(payload[:])
}

func main() {
	runtime.LockOSThread()
	subject(3)
}
