package output

import (
	"cmp"
	"strconv"

	"qtrace/report"
	"qtrace/trace"
)

var activityNouns = map[trace.Activity]string{
	trace.ActivityFault:       "fault",
	trace.ActivityDeviceFault: "device fault",
	trace.ActivityRegister:    "registration",
	trace.ActivityDeregister:  "deregistration",
	trace.ActivityNUMAScan:    "NUMA scan",
	trace.ActivityFork:        "fork",
}

func activityNoun(what trace.Activity) string {
	return cmp.Or(activityNouns[what], what.String()+" call")
}

// isWait reports whether a reason says more than that the thread was at work.
func isWait(reason trace.Reason) bool {
	return reason != trace.ReasonNone && reason != trace.ReasonUnknown && reason != trace.ReasonWork
}

var reasonPhrases = map[trace.Reason]string{
	trace.ReasonLock:       "waiting for a lock",
	trace.ReasonReclaim:    "reclaiming memory on the host",
	trace.ReasonCompaction: "compacting memory",
	trace.ReasonHugePage:   "clearing huge pages",
	trace.ReasonIO:         "waiting for I/O",
	trace.ReasonUserfault:  "waiting for a userfaultfd monitor",
	trace.ReasonPreempted:  "waiting for a CPU",
	trace.ReasonWork:       "running all the while",
}

// reasonPhrase says what a delay was spent on. blocker may be nil.
func reasonPhrase(why report.Why, blocker *report.Blocker) string {
	switch {
	case why.InCgroup:
		return "reclaiming memory at the cgroup's limit"
	case blockerText(blocker) != "":
		return "waiting for " + blockerText(blocker)
	}
	return cmp.Or(reasonPhrases[why.Reason], "for the reason "+why.Reason.String())
}

// blockerText is "" if nothing is known of who held the lock.
func blockerText(b *report.Blocker) string {
	if b == nil || b.TID == 0 {
		return ""
	}
	return joinKnown(" on ", blockingCall(b), joinKnown(" ", "thread", b.Thread, strconv.Itoa(b.TID)))
}

func blockingCall(b *report.Blocker) string {
	return when(b.What != trace.ActivityUnknown, "the "+activityNoun(b.What)+when(b.CallSite != "", " from "+b.CallSite))
}

func reasonName(why report.Why) string { return why.Reason.String() + when(why.InCgroup, " (cgroup)") }

// threadName tells a thread from those of other traces too, in a merged report.
func threadName(r *report.Report, t report.Thread) string {
	if t.PID == 0 {
		return "other threads"
	}
	name := joinKnown(" ", t.Name, strconv.Itoa(t.TID))
	if t.TID == 0 {
		name = "device for " + joinKnown(" ", t.Name, strconv.Itoa(t.PID))
	}
	return joinKnown(" ", when(len(r.Ranks) > 0, rankName(report.Rank{Host: t.Host, Rank: t.Rank})), name)
}

func threadPhrase(r *report.Report, t report.Thread) string {
	return when(t.TID != 0 && len(r.Ranks) == 0, "thread ") + threadName(r, t)
}
