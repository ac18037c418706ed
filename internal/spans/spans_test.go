package spans

import (
	"math/rand/v2"
	"testing"

	"qtrace/trace"
)

func TestAgreesWithAnArray(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var m, clone Map[int]
	var model, cloned [64]int
	for step := 1; step <= 2000; step++ {
		start := random.Uint64N(64)
		r := trace.Range{Start: start, End: start + random.Uint64N(65-start)}
		value := step * random.IntN(2)
		if value == 0 {
			m.Delete(r)
		} else {
			m.Set(r, value)
		}
		for address := r.Start; address < r.End; address++ {
			model[address] = value
		}
		if step%100 == 0 {
			clone, cloned = m.Clone(), model
		}
		for address := range uint64(64) {
			got, _ := m.At(address)
			gotClone, _ := clone.At(address)
			if got.Value != model[address] || gotClone.Value != cloned[address] {
				t.Fatalf("step %d, address %d: got %d and %d in the clone, want %d and %d",
					step, address, got.Value, gotClone.Value, model[address], cloned[address])
			}
		}
	}
}
