package ledger

import (
	"cmp"
	"slices"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// Session is what the events say of the trace as a whole.
type Session struct {
	Start      trace.Start
	Status     int
	Devices    []report.Device
	Libraries  []report.Library
	Losses     []trace.Loss // one for each reason
	Incomplete Remarks
	Warnings   Remarks
	Warming    *report.Warming // nil unless it was asked for
	// Late, if not nil, gets the events past the end of the scope, which no hook does.
	Late func(trace.Event)
}

// Remarks is a list of texts without repeats.
type Remarks []string

// Add appends text if it is new.
func (r *Remarks) Add(text string) {
	if len(*r) >= limits.List {
		text = limits.ListWarning
	}
	if !slices.Contains(*r, text) {
		*r = append(*r, text)
	}
}

// addToSession takes the events that hold whatever time the report is narrowed to.
func (l *Ledger) addToSession(event trace.Event) {
	s := &l.Session
	if s.Late != nil && l.Scope.isPast(event.Head().Time) {
		s.Late(event)
	}
	switch e := event.(type) {
	case *trace.Start:
		s.Start = *e
		if isPageSize(e.Host.PageSize) {
			l.PageSize = e.Host.PageSize
		}
	case *trace.Warming:
		s.addWarming(e)
	case *trace.Snapshot:
		l.Scope.narrowTo(e)
	case *trace.Stop:
		s.Status = e.Status
	case *trace.Device:
		s.Devices = limits.AppendNew(s.Devices, report.Device{Host: s.Start.Host.Name, Name: e.Name, Driver: e.Driver, Node: e.Node})
	case *trace.Library:
		if l.KeepsPID(e.PID) {
			s.Libraries = limits.AppendNew(s.Libraries, report.Library{Path: e.Path, BuildID: e.BuildID, Provider: e.Provider})
		}
	case *trace.Loss:
		s.addLoss(e)
	case *trace.Notice:
		if e.Incomplete {
			s.Incomplete.Add(e.Text)
		}
		if e.Warning {
			s.Warnings.Add(e.Text)
		}
	}
}

func (s *Session) addLoss(e *trace.Loss) {
	reason := cmp.Or(e.Reason, "no reason was given")
	if len(s.Losses) >= limits.List {
		reason = "other reasons"
	}
	at := slices.IndexFunc(s.Losses, func(loss trace.Loss) bool { return loss.Reason == reason })
	if at < 0 {
		at, s.Losses = len(s.Losses), append(s.Losses, trace.Loss{Reason: reason})
	}
	s.Losses[at].Faults += e.Faults
	s.Losses[at].Others += e.Others
}

// Device returns the device of that name; its Node is -1 if there is none.
func (s *Session) Device(name string) report.Device {
	for _, device := range slices.Backward(s.Devices) {
		if device.Name == name {
			return device
		}
	}
	return report.Device{Node: -1}
}

// Warn adds a warning to the report. It must not be called while a report is made.
func (l *Ledger) Warn(text string) { l.Session.Warnings.Add(text) }
