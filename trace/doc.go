// Package trace defines what qtrace observes, as a stream of events, and the
// recording that stores such a stream. It knows nothing of BPF.
//
// A stream opens with a [Start] and, unless it was cut short, closes with a
// [Stop]. Events come in the order in which they took effect, so their times
// may step back a little: a fault is placed where it ended and stamped with
// when it began. They carry names and frames, never the target's data.
package trace
