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

// Short ranges and small leaves make leaves split and join, while clones of clones change too.
func TestClonesOfManyLeavesStayApart(t *testing.T) {
	defer func(usual int) { leafSpans = usual }(leafSpans)
	leafSpans = 4
	const addresses = 200
	random := rand.New(rand.NewPCG(3, 4))
	var maps [3]Map[int]
	var models [3][addresses]int
	for step := 1; step <= 6000; step++ {
		i, start := random.IntN(3), random.Uint64N(addresses)
		r := trace.Range{Start: start, End: min(start+1+random.Uint64N(3)*random.Uint64N(3), addresses)}
		value := step
		if mostlyDelete := step/1000%2 == 1; mostlyDelete == (random.IntN(8) > 0) {
			maps[i].Delete(r)
			value = 0
		} else {
			maps[i].Set(r, value)
		}
		for address := r.Start; address < r.End; address++ {
			models[i][address] = value
		}
		if from := random.IntN(60); from < 3 {
			maps[i], models[i] = maps[from].Clone(), models[from]
		}
		for i := range maps {
			var got [addresses]int
			var count int
			var last uint64
			for span := range maps[i].All() {
				if found, _ := maps[i].At(span.End - 1); span.Start < last || found != span {
					t.Fatalf("step %d: %v follows %d, and %v is found there", step, span, last, found)
				}
				for address := span.Start; address < span.End; address++ {
					got[address] = span.Value
				}
				count, last = count+1, span.End
			}
			if got != models[i] || count != maps[i].Len() || count > 0 && len(maps[i].tree.leaves) > 2*count/3+1 {
				t.Fatalf("step %d: map %d has %d spans in %d leaves: %v, want %v", step, i, maps[i].Len(), len(maps[i].tree.leaves), got, models[i])
			}
		}
	}
}
