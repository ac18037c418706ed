package trace

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
	"time"
)

// faultPatterns are the best and the worst that a workload does to a recording.
var faultPatterns = map[string]func(random *rand.Rand, f *Fault, stacks []*Stack){
	"ring": func(_ *rand.Rand, f *Fault, stacks []*Stack) {
		f.Address += 4096
		f.Stack = stacks[0]
	},
	"scattered": func(random *rand.Rand, f *Fault, stacks []*Stack) {
		f.TID = f.PID + random.IntN(64)
		f.Address = 0x7f0000000000 + random.Uint64N(16<<30)
		f.Cause, f.Verb = Cause(random.IntN(4)), Verb(random.IntN(5))
		f.Stack = stacks[random.IntN(len(stacks))]
	},
}

func faultsOf(pattern string, n int) []Event {
	random := rand.New(rand.NewPCG(5, 6))
	stacks := make([]*Stack, 200)
	for i := range stacks {
		stacks[i] = &Stack{Frames: []Frame{{Function: "post", File: "/usr/bin/app", Offset: uint64(i)}, {Function: "main", File: "/usr/bin/app", Offset: 64}}}
	}
	events := make([]Event, n, n+1)
	fault := Fault{Header: Header{PID: 812, TID: 812}, Mapping: "[anon]"}
	for i := range events {
		fault.Time += time.Duration(2000 + random.IntN(8000))
		fault.Duration = time.Duration(800 + random.IntN(3000))
		faultPatterns[pattern](random, &fault, stacks)
		events[i] = new(fault)
	}
	return append(events, &Stop{})
}

func TestAFaultTakesAtMost16Bytes(t *testing.T) {
	const faults = 20000
	for pattern := range faultPatterns {
		if size := len(record(t, faultsOf(pattern, faults), faults)); size > 16*faults {
			t.Errorf("%s: %.1f bytes a fault", pattern, float64(size)/faults)
		}
	}
}

func TestReadingAFaultAllocatesNothing(t *testing.T) {
	r, err := NewReader(bytes.NewReader(record(t, faultsOf("ring", 100000), 1000)))
	if err != nil {
		t.Fatal(err)
	}
	if n := testing.AllocsPerRun(90000, func() { _, err = r.Next() }); n != 0 || err != nil {
		t.Errorf("%v allocations a fault, %v", n, err)
	}
}

func BenchmarkWrite(b *testing.B) {
	for pattern := range faultPatterns {
		b.Run(pattern, func(b *testing.B) {
			events, w := faultsOf(pattern, 1<<16), NewWriter(io.Discard)
			for i := 0; b.Loop(); i++ {
				w.Write(events[i&(1<<16-1)])
			}
		})
	}
}

func BenchmarkRead(b *testing.B) {
	const faults = 1 << 18
	for pattern := range faultPatterns {
		b.Run(pattern, func(b *testing.B) {
			file := record(b, faultsOf(pattern, faults), faults)
			for b.Loop() {
				r, err := NewReader(bytes.NewReader(file))
				for err == nil {
					_, err = r.Next()
				}
			}
			b.ReportMetric(float64(b.N)*faults/b.Elapsed().Seconds(), "events/s")
			b.ReportMetric(float64(len(file))/faults, "bytes/fault")
		})
	}
}
