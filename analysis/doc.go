// Package analysis turns a stream of events into a [Report]: it gives each
// page fault to the buffer that held its address at that moment, and applies
// the rules that make findings.
//
// It does no I/O and reads no clock, so the same events always give the same
// report, whether they come from the kernel or from a recording.
//
// The report's types and operations are in package report. Their names here
// are aliases.
package analysis
