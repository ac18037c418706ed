package verify

import (
	"os"
	"slices"
	"strings"
)

// A Disturbance is something outside a scenario that can change its counts.
type Disturbance string

// The reasons to repeat a scenario.
const (
	EventsLost Disturbance = "events-lost"
	PagesMoved Disturbance = "pages-moved"
)

func (d Disturbance) explained() string {
	if d == EventsLost {
		return "the tracer lost events"
	}
	return "the counts were off while the kernel moved or swapped pages"
}

const mostRepeats = 2

// disturbance tells why a scenario that is not OK should run again, if it
// should. A complete trace that differs from getrusage never should.
func (s *Scenario) disturbance() (Disturbance, bool) {
	if s.Report.Lost > 0 {
		return EventsLost, true
	}
	unexplained := func(v Variant) bool {
		return !v.OK && (!v.Observed.PagesMoved || slices.ContainsFunc(v.Getrusage, Check.failed))
	}
	return PagesMoved, !s.OK && s.Report.Complete && !slices.ContainsFunc(s.Variants, unexplained)
}

// repeatIfDisturbed replaces a disturbed result by that of another run. The last result is kept.
func (s *Scenario) repeatIfDisturbed(again func() (Scenario, error)) error {
	for range mostRepeats {
		why, disturbed := s.disturbance()
		if !disturbed {
			break
		}
		next, err := again()
		if err != nil {
			return err
		}
		next.Repeats = slices.Concat(s.Repeats, []Disturbance{why})
		*s = next
	}
	return nil
}

// pageMoves returns text that changes whenever the kernel migrates a page, swaps
// one out or unmaps one for NUMA balancing. Each can make a page fault again.
func pageMoves() string {
	text, _ := os.ReadFile("/proc/vmstat") // without it, no failure is blamed on the kernel
	return moveCounters(string(text))
}

func moveCounters(vmstat string) string {
	counters := []string{"pgmigrate_success", "pgmigrate_fail", "pswpout", "zswpout", "swpout_zero", "numa_pte_updates"}
	var moves strings.Builder
	for line := range strings.Lines(vmstat) {
		if name, _, _ := strings.Cut(line, " "); slices.Contains(counters, name) {
			moves.WriteString(line)
		}
	}
	return moves.String()
}
