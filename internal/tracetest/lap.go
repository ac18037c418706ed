// Package tracetest makes streams of events for the tests of what consumes them.
package tracetest

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"qtrace/trace"
)

// PageSize is that of the host in every stream.
const PageSize = 4096

// Epoch is when a stream starts.
var Epoch = time.Date(2025, 6, 1, 23, 59, 59, 0, time.FixedZone("", 2*60*60))

// Lap is a process that creates a send queue and posts to it, a fault each millisecond.
type Lap struct {
	PID    int // 812 if 0
	Rank   int
	Device string
	Name   string // of the process and its call site; "app" if empty
	Faults int
	Late   time.Duration // how long after Epoch its trace starts
}

// Start opens the lap's stream.
func (l Lap) Start() *trace.Start {
	return &trace.Start{
		Wall: Epoch.Add(l.Late), Version: "test", Mode: trace.ModeAttach, Rank: l.Rank, Latency: true, Hooks: trace.MechanismFentry,
		Host: trace.Host{Name: "host", Kernel: "6.12.0", Arch: "amd64", PageSize: PageSize, THP: "never", MaxMapCount: 65530, CopyOnFork: trace.Yes},
	}
}

func (l Lap) at(ms int) trace.Header {
	pid := cmp.Or(l.PID, 812)
	return trace.Header{Time: time.Duration(ms) * time.Millisecond, PID: pid, TID: pid}
}

var ring = trace.Range{Start: 0x7f0000000000, End: 0x7f0000000000 + 128*PageSize}

// Create returns the events up to where the queue is ready.
func (l Lap) Create() []trace.Event {
	return []trace.Event{
		&trace.Process{Header: l.at(0), Parent: 1, Comm: cmp.Or(l.Name, "app")},
		&trace.Map{Header: l.at(0), Range: ring, Name: "[anon]"},
		&trace.Buffer{
			Header: l.at(0), Range: ring, ID: trace.BufferID(l.at(0).PID), Kind: trace.KindSQ, Object: trace.ObjectQP, Number: 17,
			Device: l.Device, Backing: trace.BackingPinned,
		},
	}
}

// Post yields the faults, which take 2 µs each. It reuses the event, as the tracer does.
func (l Lap) Post() iter.Seq[trace.Event] {
	return func(yield func(trace.Event) bool) {
		fault := &trace.Fault{
			Duration: 2 * time.Microsecond, Cause: trace.CauseWriteProtect, Verb: trace.VerbPostSend, Mapping: "[anon]",
			Stack: &trace.Stack{Frames: []trace.Frame{{Function: "post_send"}, {Function: cmp.Or(l.Name, "app")}}, Site: 1},
		}
		for i := range l.Faults {
			fault.Header, fault.Address = l.at(1+i), ring.Start+uint64(i)*PageSize%ring.Bytes()
			if !yield(fault) {
				return
			}
		}
	}
}

// Exit ends the process.
func (l Lap) Exit() *trace.Exit { return &trace.Exit{Header: l.at(l.Faults + 1)} }

// Live yields the process's events but for its exit.
func (l Lap) Live() iter.Seq[trace.Event] { return join(slices.Values(l.Create()), l.Post()) }

// Stream yields a whole trace.
func (l Lap) Stream() iter.Seq[trace.Event] {
	stop := &trace.Stop{Header: trace.Header{Time: l.Exit().Time}, Status: -1}
	return join(slices.Values([]trace.Event{l.Start()}), l.Live(), slices.Values([]trace.Event{l.Exit(), stop}))
}

func join(parts ...iter.Seq[trace.Event]) iter.Seq[trace.Event] {
	return func(yield func(trace.Event) bool) {
		for _, part := range parts {
			for event := range part {
				if !yield(event) {
					return
				}
			}
		}
	}
}
