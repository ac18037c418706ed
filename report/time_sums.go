package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"qtrace/internal/limits"
	"qtrace/trace"
)

// timeSums holds the lists of a [TimeAccount] while they are added up.
type timeSums struct {
	totals  spentBy[trace.Activity]
	threads spentBy[Thread]
	sites   spentBy[siteKey]
	reasons spentBy[reasonKey]
}

type siteKey struct {
	site string
	what trace.Activity
}

type reasonKey struct {
	Why
	what trace.Activity
}

type spentBy[K comparable] map[K]Spent

func (m *spentBy[K]) add(key K, more Spent) {
	if *m == nil {
		*m = spentBy[K]{}
	}
	sum := (*m)[key]
	sum.Add(more)
	(*m)[key] = sum
}

// ranked returns the keys, the one with most time first.
func (m spentBy[K]) ranked(tie func(x, y K) int) []K {
	return slices.SortedFunc(maps.Keys(m), func(x, y K) int {
		if m[x].Total != m[y].Total {
			return cmp.Compare(m[y].Total, m[x].Total)
		}
		return tie(x, y)
	})
}

// top returns a copy in which each key past the first n counts under rest(key).
func (m spentBy[K]) top(n int, tie func(x, y K) int, rest func(K) K) spentBy[K] {
	var kept spentBy[K]
	for i, key := range m.ranked(tie) {
		if i < n {
			kept.add(key, m[key])
		} else {
			kept.add(rest(key), m[key])
		}
	}
	return kept
}

func compareThreads(x, y Thread) int {
	return cmp.Or(cmp.Compare(x.Rank, y.Rank), cmp.Compare(x.Host, y.Host), cmp.Compare(x.PID, y.PID), cmp.Compare(x.TID, y.TID), cmp.Compare(x.Name, y.Name))
}

func compareSites(x, y siteKey) int {
	return cmp.Or(cmp.Compare(x.what, y.what), cmp.Compare(x.site, y.site))
}

func compareReasons(x, y reasonKey) int {
	return cmp.Or(cmp.Compare(x.Reason, y.Reason), cmp.Compare(x.what, y.what), cmp.Compare(x.Fix(x.what), y.Fix(y.what)))
}

func (s *timeSums) trim(n int) {
	s.threads = s.threads.top(n, compareThreads, func(Thread) Thread { return Thread{Rank: -1} })
	s.sites = s.sites.top(n, compareSites, func(key siteKey) siteKey { return siteKey{what: key.what} })
}

// account has a receiver of its own, so that trimming leaves the sums as they are.
func (s timeSums) account() TimeAccount {
	s.trim(limits.TimeListed)
	a := TimeAccount{Totals: []TimeTotal{}, Threads: []ThreadTime{}, CallSites: []SiteTime{}, Reasons: []ReasonTime{}, Longest: []Delay{}, Unseen: []string{}}
	for _, what := range s.totals.ranked(cmp.Compare) {
		a.Totals = append(a.Totals, TimeTotal{what, s.totals[what]})
		a.Total += s.totals[what].Total
	}
	for _, thread := range s.threads.ranked(compareThreads) {
		a.Threads = append(a.Threads, ThreadTime{thread, s.threads[thread]})
	}
	for _, key := range s.sites.ranked(compareSites) {
		a.CallSites = append(a.CallSites, SiteTime{key.site, key.what, s.sites[key]})
	}
	for _, key := range s.reasons.ranked(compareReasons) {
		a.Reasons = append(a.Reasons, ReasonTime{key.Why, key.what, key.Fix(key.what), s.reasons[key]})
	}
	return a
}

// NewTimeAccount returns the account that these rows add up to, without Longest and Unseen. It keeps rows.
func NewTimeAccount(step time.Duration, rows []TimeRow) TimeAccount {
	var s timeSums
	for i := range rows {
		row := &rows[i]
		s.totals.add(row.What, row.Spent)
		s.threads.add(row.Thread, row.Spent)
		s.sites.add(siteKey{row.CallSite, row.What}, row.Spent)
		s.reasons.add(reasonKey{row.Why, row.What}, row.Spent)
	}
	a := s.account()
	a.Step, a.Rows = step, listOf(rows)
	return a
}
