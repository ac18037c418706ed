package main

import (
	"os"
	"runtime/debug"
	"runtime/metrics"

	"qtrace/trace"
)

// The garbage that may pile up between two collections is heapSlack, within these shares of the live heap.
const (
	heapSlack                 = 16 << 20
	leastGarbage, mostGarbage = 10, 50 // percent
)

// heapPacer keeps the resident set near what a trace needs. That follows the number of
// buffers, so it looks at the heap as they come. GOGC turns it off.
type heapPacer struct{ buffers int }

func (p *heapPacer) add(event trace.Event) {
	switch event.(type) {
	case *trace.Start: // start-up is over, and from here on memory matters more than the collector's time
		paceCollector(mostGarbage)
	case *trace.Buffer:
		if p.buffers++; p.buffers%1024 == 0 {
			paceCollector(min(max(100*heapSlack/max(1, liveHeap()), leastGarbage), mostGarbage))
		}
	}
}

func paceCollector(percent uint64) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(int(percent))
	}
}

// beforeReport gives back the memory of a large session that has ended, so that its report does not come on top of it.
func (*heapPacer) beforeReport() {
	if liveHeap() > 4*heapSlack {
		debug.FreeOSMemory()
	}
}

// liveHeap is what the last collection found in use.
func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
