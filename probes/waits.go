package probes

import (
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// A fault that does not end gives no record, so its thread has to be looked for.

// handlerTime is how long a signal's handler may keep a thread from a fault that it is stuck in.
const handlerTime = 100 * time.Millisecond

// lookForWaits has a record sent for each thread that is in a fault now.
func (s *Session) lookForWaits() {
	for _, pid := range s.Processes() {
		if !s.decoder.MayWait(pid) {
			continue
		}
		if folder, err := proc.OpenLive(pid); err == nil {
			s.kernel.SendWaits(kernel.Task(folder.FD), s.drain)
			folder.Close()
		}
	}
}

// followWaits is for each tick of a trace.
func (s *Session) followWaits() {
	now := s.decoder.Now(0).Time
	s.lookForWaits()
	s.decoder.ExpireWaits(now - trace.LongWait)
}

// judgeWaits is the last look of a trace. A fault of unknown age is watched until it ends or has lasted long.
func (s *Session) judgeWaits() {
	const interval, patience = 20 * time.Millisecond, trace.LongWait + handlerTime
	for began := s.decoder.Now(0).Time; ; time.Sleep(interval) {
		now := s.decoder.Now(0).Time
		s.lookForWaits()
		if !s.decoder.ExpireWaits(now-handlerTime) || now-began > patience {
			return
		}
	}
}
