package analysis

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"qtrace/trace"
)

// feeder sends events straight to an Analyzer, where a stream would hold them all.
type feeder struct {
	*Analyzer
	head   trace.Header
	fault  trace.Fault
	lastID trace.BufferID
	events int
}

func newFeeder(options Options) *feeder {
	s := newStream()
	s.start.Host.MaxMapCount = 1 << 20
	return &feeder{Analyzer: s.analyze(options), head: trace.Header{PID: parent, TID: parent}}
}

func (f *feeder) send(event trace.Event) {
	f.head.Time += time.Microsecond
	*event.Head() = f.head
	f.events++
	f.Add(event)
}

func (f *feeder) touch(address uint64, verb trace.Verb) {
	f.fault = trace.Fault{Address: address, Verb: verb, Duration: time.Microsecond, Cause: trace.CauseFirstTouch, Stack: posting}
	f.send(&f.fault)
}

func (f *feeder) name(kind trace.Kind, r trace.Range) trace.BufferID {
	f.lastID++
	f.send(&trace.Buffer{Range: r, ID: f.lastID, Kind: kind, Device: "hns_0", Backing: trace.BackingPinned, Stack: touching})
	return f.lastID
}

func (f *feeder) register(r trace.Range) trace.BufferID {
	f.send(&trace.Advise{Range: r.Pages(page), Advice: trace.AdviceDontFork, Stack: touching})
	f.send(&trace.Pin{Range: r, Faults: 1})
	return f.name(trace.KindMR, r)
}

// queueLife is the events of one ring from its mmap to its munmap, with a lap of faults on it.
func (f *feeder) queueLife(pages uint64) {
	r := at(ring+uint64(f.lastID)*mib, pages*page)
	f.send(&trace.Map{Range: r, Name: "[anon]"})
	f.touch(r.Start, trace.VerbNone)
	f.touch(heap+uint64(f.lastID)%1000*page, trace.VerbNone)
	f.send(&trace.Advise{Range: r, Advice: trace.AdviceDontFork})
	f.send(&trace.Pin{Range: r, Faults: pages})
	id := f.name(trace.KindSQ, r)
	for i := range pages {
		f.touch(r.Start+i*page, trace.VerbPostSend)
	}
	f.send(&trace.Release{ID: id})
	f.send(&trace.Advise{Range: r, Advice: trace.AdviceDoFork})
	f.send(&trace.Unmap{Range: r})
}

func (f *feeder) measure(b *testing.B, step func(i uint64)) {
	var i uint64
	f.events = 0
	for ; b.Loop(); i++ {
		step(i)
	}
	b.ReportMetric(float64(f.events)/b.Elapsed().Seconds()/1e6, "Mevents/s")
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / mib
}

func BenchmarkStorm(b *testing.B) {
	f := newFeeder(Options{})
	f.name(trace.KindSQ, at(ring, mib))
	f.measure(b, func(i uint64) { f.touch(heap+i*page, trace.VerbNone) })
	b.ReportMetric(liveHeap(), "MiB")
	runtime.KeepAlive(f)
}

// BenchmarkQueueFaults faults at random among all the rings, which is the worst for the caches.
func BenchmarkQueueFaults(b *testing.B) {
	for _, rings := range []uint64{10, 1000, 100_000} {
		b.Run(fmt.Sprint(rings), func(b *testing.B) {
			f, random := newFeeder(Options{}), rand.New(rand.NewPCG(1, 1))
			for i := range rings {
				f.name(trace.KindSQ, at(ring+i*mib, mib))
			}
			f.measure(b, func(uint64) { f.touch(ring+random.Uint64N(rings*mib), trace.VerbPostSend) })
		})
	}
}

func BenchmarkChurn(b *testing.B) {
	for _, pages := range []uint64{1, 128} {
		b.Run(fmt.Sprint(pages, "pages"), func(b *testing.B) {
			f := newFeeder(Options{})
			f.measure(b, func(uint64) { f.queueLife(pages) })
			b.ReportMetric(liveHeap(), "MiB")
			runtime.KeepAlive(f)
		})
	}
}

// BenchmarkRegistrations gives the time to register, fault on and release one of many buffers.
func BenchmarkRegistrations(b *testing.B) {
	for _, shape := range []struct {
		name  string
		place func(i uint64) trace.Range
	}{
		{"apart", func(i uint64) trace.Range { return at(ring+2*i*page, page) }},
		{"equal", func(uint64) trace.Range { return at(ring, mib) }},
		{"growing", func(i uint64) trace.Range { return at(ring, (i+1)*page) }},
		{"nested", func(i uint64) trace.Range { return at(ring-i*page, (2*i+1)*page) }},
		{"sliding", func(i uint64) trace.Range { return at(ring+i*page, 1<<30) }},
		{"random", func(i uint64) trace.Range { return at(ring+i*0x9e3779b1%(1<<18)*page, (1+i*0x85ebca6b%(1<<18))*page) }},
	} {
		for _, count := range []uint64{1000, 100_000} {
			b.Run(fmt.Sprint(shape.name, "/", count), func(b *testing.B) {
				for b.Loop() {
					f := newFeeder(Options{})
					for i := range count {
						f.send(&trace.Pin{Range: shape.place(i), Faults: 1})
						f.name(trace.KindMR, shape.place(i))
					}
					for i := range count {
						f.touch(shape.place(i).End-1, trace.VerbNone)
					}
					for i := range count {
						f.send(&trace.Release{ID: trace.BufferID(i + 1)})
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(count), "ns/buffer")
			})
		}
	}
}

// BenchmarkMemory has 100,000 live registrations with fork protection, and a report on them.
func BenchmarkMemory(b *testing.B) {
	for b.Loop() {
		f := newFeeder(Options{})
		for i := range uint64(100_000) {
			f.touch(ring+2*i*page, trace.VerbNone)
			f.send(&trace.Residency{ID: f.register(at(ring+2*i*page, page)), Pages: 1, Resident: 1})
		}
		b.ReportMetric(liveHeap(), "MiB")
		r := f.Report()
		b.ReportMetric(liveHeap(), "MiB+report")
		runtime.KeepAlive(r)
		runtime.KeepAlive(f)
	}
}

// BenchmarkMerge analyses and merges 1,000 ranks of 100 rings and 13,000 faults each.
func BenchmarkMerge(b *testing.B) {
	for b.Loop() {
		var merger Merger
		for rank := range 1000 {
			f := newFeeder(Options{})
			for range 100 {
				f.queueLife(128)
			}
			r := f.Report()
			r.Rank = rank
			merger.Add(r)
		}
		merger.Report()
	}
}
