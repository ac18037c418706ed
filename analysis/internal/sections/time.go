package sections

import (
	"qtrace/analysis/internal/account"
	"qtrace/analysis/internal/ledger"
	"qtrace/report"
	"qtrace/trace"
)

func newTime(l *ledger.Ledger) section {
	a := account.New(l)
	var tallied bool
	on := ledger.Hooks{Always: a.Add, Reassigned: a.Reassign, Event: func(event trace.Event, _ *ledger.Buffer) {
		switch e := event.(type) {
		case *trace.Thread:
			a.Rename(e.PID, e.TID)
		case *trace.Exec:
			a.Rename(e.PID, e.PID)
		case *trace.Tally:
			tallied = tallied || l.Counts(l.Process(e.PID), e.Time)
		}
	}}
	if l.ForgetEnded {
		on.ProcessEnded = a.Forget
	}
	return section{on: on, fill: func(r *report.Report) {
		r.Time = a.Report()
		r.Time.Unseen = untimed(&l.Session.Start, tallied)
	}}
}

// untimed lists what a trace did not time, in words that go on from "the trace".
func untimed(start *trace.Start, tallied bool) []string {
	if start.Mode == trace.ModeList {
		return []string{"comes from qtrace ls, which watches nothing"}
	}
	unseen := []string{}
	if !start.Latency {
		unseen = append(unseen, "did not time its faults")
	} else if tallied && !start.Operations {
		unseen = append(unseen, "did not time the faults past its rate budget")
	}
	if !start.Operations || start.Hooks == trace.MechanismAuto {
		unseen = append(unseen, "did not time every memory call and fork")
	}
	if !start.ControlCalls {
		unseen = append(unseen, "did not time RDMA control calls")
	}
	return unseen
}
