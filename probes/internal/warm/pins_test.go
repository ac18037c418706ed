package warm

import (
	"math/rand/v2"
	"slices"
	"testing"

	"qtrace/trace"
)

func TestPinsAgainstAList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	someRange := func() trace.Range {
		start := random.Uint64N(2000)
		return trace.Range{Start: start, End: start + 1 + random.Uint64N(1<<random.IntN(9))}
	}
	var held pins
	var list []*buffer
	for id := range trace.BufferID(2000) {
		if b := (&buffer{Buffer: &trace.Buffer{ID: id}, pages: someRange()}); len(list) < 20 {
			held.add(b)
			list = append(list, b)
		} else {
			i := random.IntN(len(list))
			held.remove(list[i])
			list = slices.Delete(list, i, i+1)
		}
		asked := someRange()
		part, pinned := held.first(asked)
		if part.Start != asked.Start || part.Empty() || part.End > asked.End {
			t.Fatalf("%v is not the start of %v", part, asked)
		}
		for address := part.Start; address < part.End; address++ {
			if slices.ContainsFunc(list, func(b *buffer) bool { return b.pages.Contains(address) }) != pinned {
				t.Fatalf("%v is said to be pinned=%t, and %d is not", part, pinned, address)
			}
		}
	}
}
