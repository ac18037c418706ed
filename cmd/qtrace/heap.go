package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"qtrace/probes"
)

// A heapPace lets so many bytes of garbage pile up between two collections, within these percentages of the live heap.
type heapPace struct{ bytes, least, most uint64 }

var (
	// A trace runs beside the program, so its memory matters more than the collector's time.
	tracePace  = heapPace{16 << 20, 10, 50}
	replayPace = heapPace{48 << 20, 25, 100}
)

// keep sets the collector's pace now and after each collection, unless GOGC does.
func (p heapPace) keep() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(int(min(max(100*p.bytes/max(1, liveHeap()), p.least), p.most)))
		runtime.AddCleanup(new(*heapPace), heapPace.keep, p) // nothing refers to it, so the next collection frees it
	}
}

// startSession has a trace's pace hold from the start, and gives back what loading the probes has left.
func startSession[T probes.Target | probes.Command](start func(probes.Options, T) (*probes.Session, error), options probes.Options, what T) (*probes.Session, error) {
	tracePace.keep()
	session, err := start(options, what)
	go debug.FreeOSMemory()
	return session, err
}

// freeSession gives back the memory of a large session that has ended, so that its report does not come on top of it.
func freeSession() {
	if liveHeap() > 4*tracePace.bytes {
		debug.FreeOSMemory()
	}
}

// liveHeap is what the last collection found in use.
func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
