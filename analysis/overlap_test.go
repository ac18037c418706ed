package analysis

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"qtrace/report"
	"qtrace/trace"
)

func (f *feeder) registerChecked(r trace.Range, checked bool) {
	f.lastID++
	f.send(&trace.Buffer{Range: r, ID: f.lastID, Kind: trace.KindMR, Device: "hns_0", Backing: trace.BackingPinned, Checked: checked, Stack: touching})
}

func (f *feeder) refill(address uint64, checked bool) {
	if checked {
		f.send(&trace.PinCheck{Range: at(address, page), Replaced: true, Stack: posting})
	}
	f.touch(address, trace.VerbNone)
}

func (f *feeder) drop(r trace.Range) { f.send(&trace.Advise{Range: r, Advice: trace.AdviceDontNeed}) }

// An overlapCase has n registrations and n faults. It returns how many stale-pin must find, by severity.
type overlapCase func(f *feeder, n uint64, checked bool) (warnings, notes uint64)

// overlapping has the faults on every other page, downwards, so that no two of them join.
func overlapping(rangeOf func(i, n uint64) trace.Range, lose func(*feeder, trace.Range)) overlapCase {
	return func(f *feeder, n uint64, checked bool) (uint64, uint64) {
		for i := range n {
			f.registerChecked(rangeOf(i, n), checked)
		}
		lose(f, at(ring, 2*n*page))
		for i := range n {
			f.refill(ring+2*(n-1-i)*page, checked)
		}
		return n, 0
	}
}

func sameRange(_, n uint64) trace.Range { return at(ring, 2*n*page) }

var overlapCases = map[string]overlapCase{
	"one range":       overlapping(sameRange, (*feeder).drop),
	"nested ranges":   overlapping(func(i, _ uint64) trace.Range { return at(ring, 2*(i+1)*page) }, (*feeder).drop),
	"shifted ranges":  overlapping(func(i, n uint64) trace.Range { return at(ring+i*page, n*page) }, (*feeder).drop),
	"unmapped ranges": overlapping(sameRange, func(f *feeder, r trace.Range) { f.send(&trace.Unmap{Range: r}) }),
	"a hole punch": func(f *feeder, n uint64, _ bool) (uint64, uint64) {
		return overlapping(sameRange, func(*feeder, trace.Range) {})(f, n, true)
	},
	"faults on pages that were kept": func(f *feeder, n uint64, checked bool) (uint64, uint64) {
		for range n {
			f.registerChecked(at(ring, (n+1)*page), checked)
		}
		f.drop(at(ring+n*page, page))
		for i := range n {
			f.send(&trace.PinCheck{Range: at(ring+i*page, page)})
			f.touch(ring+i*page, trace.VerbNone)
		}
		return 0, 0
	},
	"a leak at one address": func(f *feeder, n uint64, checked bool) (uint64, uint64) {
		for range n {
			f.registerChecked(at(ring, 2*page), checked)
			f.send(&trace.Unmap{Range: at(ring, 2*page)})
			f.refill(ring, checked)
		}
		return 1, n - 1
	},
}

func stalePins(r *Report, severity Severity) (count uint64) {
	for _, f := range r.Findings {
		if f.Rule == report.RuleStalePin && f.Severity == severity {
			count += f.Count
		}
	}
	return count
}

func TestFaultsOnOverlappingRegistrationsTakeLinearWork(t *testing.T) {
	const n, mostForEach = 2000, 200
	for name, run := range overlapCases {
		for _, checked := range []bool{true, false} {
			f := newFeeder(Options{})
			warnings, notes := run(f, n, checked)
			if visits := f.ledger.Visits; visits > mostForEach*n {
				t.Errorf("%s: %d visits to %d registrations", name, visits, n)
			}
			r := f.Report()
			equal(t, name, []uint64{stalePins(r, report.SeverityWarning), stalePins(r, report.SeverityNote)}, []uint64{warnings, notes})
		}
	}
}

// What is no longer followed page by page must not pass for renewed, and the report must say so.
func TestARenewalOfCrowdedRegistrationsMustCoverThem(t *testing.T) {
	const n = 200
	f := newFeeder(Options{})
	overlapCases["one range"](f, n, true)
	f.registerChecked(at(ring+n*page, n*page), true)
	r := f.Report()
	equal(t, "warnings after half was registered anew", stalePins(r, report.SeverityWarning), uint64(n))
	if !slices.ContainsFunc(r.Warnings, func(text string) bool { return strings.Contains(text, "stale-pin takes") }) {
		t.Errorf("the warnings are %q", r.Warnings)
	}
	f.registerChecked(at(ring, n*page), true)
	equal(t, "notes after the rest", stalePins(f.Report(), report.SeverityNote), uint64(n))
}

func TestCrowdedRegistrationsCountEachPageThatTheyLose(t *testing.T) {
	const n, pages = 100, 64
	f := newFeeder(Options{})
	for range n {
		f.registerChecked(at(ring, mib), true)
	}
	for i := range uint64(pages) {
		f.refill(ring+2*i*page, true)
		f.refill(ring+2*i*page, true)
	}
	f.registerChecked(at(ring, mib), true)
	f.refill(ring, true)
	f.send(&trace.Exit{})
	// n times 256 KiB, and one page
	const want = "25 MiB stay pinned"
	if r := f.Report(); !slices.ContainsFunc(r.Findings, func(f Finding) bool { return strings.HasPrefix(f.Message, want) }) {
		t.Errorf("no finding says %q: %+v", want, r.Findings)
	}
}

func BenchmarkOverlappingRegistrations(b *testing.B) {
	for name, run := range overlapCases {
		for _, n := range []uint64{1000, 4000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for b.Loop() {
					run(newFeeder(Options{}), n, true)
				}
			})
		}
	}
}
