package analysis

import (
	"cmp"
	"slices"

	"qtrace/internal/layout"
	"qtrace/trace"
)

// maxRemarks bounds each list of the session, whose entries a target can multiply.
const maxRemarks = 256

const tooManyRemarks = "there is more than this list can hold"

// session is what the events say of the trace as a whole.
type session struct {
	start      trace.Start
	status     int
	devices    []Device
	libraries  []Library
	losses     []trace.Loss // one for each reason
	incomplete remarks
	warnings   remarks
}

// remarks is a list of texts without repeats.
type remarks []string

func (r *remarks) add(text string) {
	if len(*r) >= maxRemarks {
		text = tooManyRemarks
	}
	if !slices.Contains(*r, text) {
		*r = append(*r, text)
	}
}

// addToSession takes the events that hold whatever time the report is narrowed to.
func (a *Analyzer) addToSession(event trace.Event) {
	s := &a.session
	switch e := event.(type) {
	case *trace.Start:
		s.start = *e
		if isPageSize(e.Host.PageSize) {
			a.pageSize = e.Host.PageSize
		}
	case *trace.Stop:
		s.status = e.Status
	case *trace.Device:
		s.devices = appendNew(s.devices, Device{Host: s.start.Host.Name, Name: e.Name, Driver: e.Driver, Node: e.Node})
	case *trace.Library:
		if a.scope.hasPID(e.PID) {
			s.libraries = appendNew(s.libraries, Library{Path: e.Path, BuildID: e.BuildID, Provider: e.Provider})
		}
	case *trace.Loss:
		s.addLoss(e)
	case *trace.Notice:
		if e.Incomplete {
			s.incomplete.add(e.Text)
		}
		if e.Warning {
			s.warnings.add(e.Text)
		}
	}
}

func appendNew[T comparable](list []T, value T) []T {
	if len(list) >= maxRemarks || slices.Contains(list, value) {
		return list
	}
	return append(list, value)
}

func (s *session) addLoss(e *trace.Loss) {
	reason := cmp.Or(e.Reason, "no reason was given")
	if len(s.losses) >= maxRemarks {
		reason = "other reasons"
	}
	at := slices.IndexFunc(s.losses, func(loss trace.Loss) bool { return loss.Reason == reason })
	if at < 0 {
		at, s.losses = len(s.losses), append(s.losses, trace.Loss{Reason: reason})
	}
	s.losses[at].Faults += e.Faults
	s.losses[at].Others += e.Others
}

func (s *session) device(name string) Device {
	for _, device := range slices.Backward(s.devices) {
		if device.Name == name {
			return device
		}
	}
	return Device{Node: -1}
}

// describe fills in what the report says of the trace itself.
func (s *session) describe(r *Report) {
	host := s.start.Host
	r.Host = Host{
		Name: host.Name, Kernel: host.Kernel, Arch: host.Arch,
		PageSize: host.PageSize, THP: host.THP, MaxMapCount: host.MaxMapCount,
	}
	r.Version, r.Mode, r.Hooks, r.Latency, r.Rank = s.start.Version, s.start.Mode, s.start.Hooks, s.start.Latency, s.start.Rank
	r.CommandStatus = s.status
	r.Devices, r.Libraries = listOf(s.devices), listOf(s.libraries)
	r.Incomplete, r.Warnings = listOf(s.incomplete), listOf(s.warnings)
	for _, loss := range s.losses {
		r.Lost += loss.Faults + loss.Others
		r.LostFaults += loss.Faults
		r.Incomplete = append(r.Incomplete, "lost "+lostWhat(loss)+": "+loss.Reason)
	}
	r.Complete = len(r.Incomplete) == 0
}

func lostWhat(loss trace.Loss) string {
	switch {
	case loss.Faults > 0 && loss.Others > 0:
		return layout.Plural(loss.Faults, "fault") + " and " + layout.Plural(loss.Others, "other event")
	case loss.Faults > 0:
		return layout.Plural(loss.Faults, "fault")
	case loss.Others > 0:
		return layout.Plural(loss.Others, "event")
	}
	return "some events"
}
