package probes

import "qtrace/probes/internal/kernel"

// drain is the only reader of the ring. It decodes the records that are there.
// Those that ask for action are only noted, since an action may drain the ring itself.
func (s *Session) drain() {
	s.machine.Drain(func(record kernel.Record) {
		switch record.Head().Type {
		case kernel.RecordUncovered:
			s.onUncovered(kernel.As[kernel.Uncovered](record))
		case kernel.RecordCandidate:
			if !s.decoder.Traces(int(record.Head().Pid)) {
				s.selection.onCandidate(kernel.As[kernel.Candidate](record))
			}
		case kernel.RecordModule:
			s.rdma.moduleLoaded = true
		default:
			s.decoder.Decode(record)
		}
	})
}

// hasWork reports whether a drain has noted something that [Session.catchUp] has yet to act on.
func (s *Session) hasWork() bool {
	return s.rdma.moduleLoaded || s.selection.hasCandidates() || len(s.uncovered) > 0 || s.decoder.NeedsSurvey() || s.untilWarming() <= 0
}

// catchUp drains the ring, and acts on what has been noted.
func (s *Session) catchUp() {
	s.drain()
	if s.rdma.moduleLoaded {
		s.followModules()
	}
	s.adoptCandidates()
	if err := s.coverThreads(); err != nil {
		s.decoder.Incomplete("some threads are not traced: " + explain(err).Error())
	}
	s.warm()
	s.decoder.Survey(s.drain)
}
