package tracetest

import (
	"iter"
	"slices"
	"time"

	"qtrace/trace"
)

// Stuck yields a process whose thread is still in its first fault on the send queue.
func Stuck() iter.Seq[trace.Event] {
	var lap Lap
	return slices.Values(append(lap.Create(), &trace.Wait{Header: lap.at(2000), Address: ring.Start, Duration: 2 * time.Second, Verb: trace.VerbPostSend}))
}
