package analysis

import (
	"testing"
	"time"

	"qtrace/report"
	"qtrace/trace"
)

func (s *stream) wait(address uint64, lasted time.Duration) *trace.Wait {
	return add(s, &trace.Wait{Address: address, Duration: lasted, Stack: in("progress")})
}

func init() {
	moreRuleCases[report.RuleStuckFault] = []ruleCase{
		{"on a buffer, when its thread ends", func(s *stream) {
			s.announce(trace.KindCQ, at(ring, page))
			s.wait(ring, time.Second)
			s.wait(ring, 3*time.Second).Final = true
			s.exit(0)
		}, found("not ended after 3 s or more from progress")},
		{"in a verb, while it lasts", func(s *stream) {
			s.wait(heap, 2*time.Second).Verb = trace.VerbPollCQ
		}, found("2 s or more in poll_cq from progress")},
		{"it ends late", func(s *stream) {
			s.announce(trace.KindCQ, at(ring, page))
			s.wait(ring, time.Second)
			s.wait(ring, time.Minute).Over = true
		}, nil},
		{"on other memory, in no verb", func(s *stream) {
			s.announce(trace.KindCQ, at(ring, page))
			s.wait(ring+page, time.Minute).Final = true
		}, nil},
	}
}

func TestALastingFaultIsPassedOnOnlyWhenItIsFinal(t *testing.T) {
	s, calls := newStream(), 0
	options := Options{OnFinding: func(string, Severity, uint64) { calls++ }}
	s.announce(trace.KindCQ, at(ring, page))
	s.wait(ring, time.Second)
	s.wait(ring, 2*time.Second)
	if r := s.analyze(options).Report(); len(r.Findings) != 1 || r.Findings[0].Count != 1 || calls != 0 {
		t.Errorf("%d calls, and the findings %+v", calls, r.Findings)
	}
	s.wait(ring, 3*time.Second).Final = true
	if r := s.analyze(options).Report(); len(r.Findings) != 1 || r.Findings[0].Count != 1 || calls != 1 {
		t.Errorf("%d calls, and the findings %+v", calls, r.Findings)
	}
}

func TestASharedAddressSpaceLastsUntilItsLastProcess(t *testing.T) {
	s := newStream()
	s.announce(trace.KindSQ, at(ring, 4*page))
	add(s, &trace.Populate{Range: at(ring, page), Call: trace.CallMlock, Faults: 1})
	s.fork(child).Origin = trace.OriginVfork
	s.touch(ring + page)
	s.as(parent)
	s.exit(0)
	s.as(child)
	s.touch(ring + 2*page)
	add(s, &trace.Exec{Comm: "other"})
	s.touch(ring + 3*page)
	r := s.analyze(Options{}).Report()
	if len(r.Buffers) != 1 || r.Buffers[0].Live || r.Buffers[0].Faults != (report.PhaseCounts{Populate: 1, Datapath: 2}) {
		t.Errorf("buffers: %+v", r.Buffers)
	}
}
