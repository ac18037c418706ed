package report

import (
	"cmp"
	"slices"
	"time"

	"qtrace/trace"
)

// TimeAccount says where memory cost time. No moment of a thread is in it
// twice: what happens inside a call is that call's time. It is narrowed by
// process and by time, and a delay that crosses an end of the window counts with
// its part inside. It is not narrowed by kind of buffer or by verb.
//
// Each list is in order of time, most first, and each but Longest adds up to Total.
type TimeAccount struct {
	Total     time.Duration `json:"total_ns"` // over all threads, so it can exceed the trace's duration
	Totals    []TimeTotal   `json:"totals"`
	Threads   []ThreadTime  `json:"threads"`
	CallSites []SiteTime    `json:"call_sites"`
	Reasons   []ReasonTime  `json:"reasons"`
	Longest   []Delay       `json:"longest"` // the twenty longest, of any kind
	// Unseen says what the trace did not time, in words that go on from "the trace".
	Unseen []string `json:"unseen"`

	// Step and Rows are the account over time, for pictures. They are not part of the JSON.
	Step time.Duration `json:"-"`
	Rows []TimeRow     `json:"-"`
}

// Spent sums up some faults or calls.
type Spent struct {
	Count uint64        `json:"count"`
	Total time.Duration `json:"total_ns"`
	Worst time.Duration `json:"worst_ns"`
}

// Add adds other to s.
func (s *Spent) Add(other Spent) {
	s.Count += other.Count
	s.Total += other.Total
	s.Worst = max(s.Worst, other.Worst)
}

// TimeTotal is the time of one kind of delay.
type TimeTotal struct {
	What trace.Activity `json:"what"`
	Spent
}

// Thread identifies a thread. Its TID is 0 for a device's work on behalf of a
// process, and its PID is 0 too where it stands for all the threads that are not listed.
type Thread struct {
	Host string `json:"host"`
	Rank int    `json:"rank"`
	PID  int    `json:"pid"`
	TID  int    `json:"tid"`
	Name string `json:"thread"`
}

// ThreadTime is the time that one thread lost.
type ThreadTime struct {
	Thread
	Spent
}

// SiteTime is the time of one kind of delay from one call site. CallSite is ""
// for what had no stack, and for the sites that are not listed.
type SiteTime struct {
	CallSite string         `json:"call_site"`
	What     trace.Activity `json:"what"`
	Spent
}

// ReasonTime is the time of the delays of one kind that had one reason.
type ReasonTime struct {
	Why
	What trace.Activity `json:"what"`
	Fix  string         `json:"fix"`
	Spent
}

// Why is the reason for a delay.
type Why struct {
	Reason trace.Reason `json:"reason"` // "" for a delay that was too short to be examined
	// InCgroup says that the reclaim was for a cgroup's limit, and not for the host.
	InCgroup bool `json:"in_cgroup,omitempty"`
}

// Delay is one fault or call.
type Delay struct {
	Time     time.Time      `json:"time"`        // when it began
	Duration time.Duration  `json:"duration_ns"` // all of it, even where a window has only a part
	What     trace.Activity `json:"what"`
	Thread
	CallSite     string `json:"call_site"`
	CallSiteLine string `json:"call_site_line"` // as "send.c:42"; "" without DWARF
	Buffer       string `json:"buffer"`         // as [Identity.String] gives it, or ""
	// These three are only for a fault, and are as in a [Stall].
	Mapping string      `json:"mapping,omitempty"`
	Verb    trace.Verb  `json:"verb,omitempty"`
	Cause   trace.Cause `json:"cause,omitempty"`
	// Unfinished says that it was not seen to end, so that Duration is a lower bound.
	Unfinished bool `json:"unfinished"`
	Why
	Blocker *Blocker `json:"blocker,omitempty"` // if the reason is lock
	// Within is the part of Duration that lies in the report's window, by which delays are ranked.
	Within time.Duration `json:"within_ns"`
}

// Blocker is the call that held the lock for which a delay waited. It is the zero
// value, whose What is "unknown", if no traced call did.
type Blocker struct {
	TID      int            `json:"tid"`
	Thread   string         `json:"thread"`
	What     trace.Activity `json:"what"`
	CallSite string         `json:"call_site"`
}

// TimeRow is the delays that have a thread, a kind, a call site and a reason in common.
type TimeRow struct {
	Thread
	What     trace.Activity
	CallSite string
	Why
	Spent
	Slices []TimeSlice // in order of time
}

// TimeSlice is the part of a [TimeRow] in one step. A delay adds its time to each
// step that it lasts through, and is counted in the first.
type TimeSlice struct {
	Step int // 0 begins at [Report.Start]
	Spent
	// These describe the worst delay, whose whole duration is Worst.
	WorstAt time.Duration // since Report.Start; negative if it began earlier
	Blocker *Blocker
}

// Add adds other to s.
func (s *TimeSlice) Add(other TimeSlice) {
	if other.Worst > s.Worst {
		s.WorstAt, s.Blocker = other.WorstAt, other.Blocker
	}
	s.Spent.Add(other.Spent)
}

// Of returns the time of one kind of delay.
func (a *TimeAccount) Of(what trace.Activity) Spent {
	if at := slices.IndexFunc(a.Totals, func(t TimeTotal) bool { return t.What == what }); at >= 0 {
		return a.Totals[at].Spent
	}
	return Spent{}
}

// WhyUntimed says why memory may have cost more time than r.Time shows, in words
// that go on from "the trace". It returns "" if there is no such reason.
func (r *Report) WhyUntimed() string {
	switch {
	case len(r.Time.Unseen) > 0:
		return r.Time.Unseen[0]
	case !r.Complete:
		return "is incomplete"
	case r.WhyFailed() != "": // a call in which it died has no event
		return "is of a program that failed"
	case len(r.Processes) == 0:
		return "has no process then"
	}
	return cmp.Or(r.lacks(EvidenceDurations), r.lacks(EvidenceDeviceFaults))
}

// Compare orders delays as a report does: the longer first, then the earlier.
func (d Delay) Compare(other Delay) int {
	return cmp.Or(cmp.Compare(other.Within, d.Within), d.Time.Compare(other.Time), cmp.Compare(d.TID, other.TID))
}
