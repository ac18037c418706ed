package kernel

import (
	"runtime"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"qtrace/internal/need"
)

// The copies are run by hand, so that the test decides which ones the kernel skips.
func TestAnEventIsHandledOnceOrCountedAsLost(t *testing.T) {
	need.Root(t)
	s, err := newSpares()
	must(t, err)
	defer s.close()
	returnArgument := asm.Instructions{asm.LoadMem(asm.R0, asm.R1, 0, asm.DWord).WithSymbol("hook"), asm.Return()}

	const patterns = 1 << tracepointCopies // of the copies that run
	var threads sync.WaitGroup
	for slot := range 4 {
		var copies [tracepointCopies]*ebpf.Program
		for i := range copies {
			copies[i], err = ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.RawTracepoint, License: "GPL", Instructions: s.copyOf(returnArgument, slot, i)})
			must(t, err)
			t.Cleanup(func() { must(t, copies[i].Close()) })
		}
		event := func(pattern int) (handled uint32) {
			for i, program := range copies {
				if pattern>>i&1 != 0 {
					result, err := program.Run(&ebpf.RunOptions{Context: []uint64{1}})
					if handled += result; err != nil {
						t.Error(err)
					}
				}
			}
			return handled
		}
		threads.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			for pair := range patterns * patterns {
				previous, pattern := pair/patterns, pair%patterns
				event(patterns - 1)
				event(previous)
				before := s.rescues(slot)
				handled := event(pattern)
				lost := 1 - pattern&1 - int(s.rescues(slot)-before)
				// Only after the last copy was skipped can a spare take the previous event for this one.
				mustHandle := pattern&1 != 0 || pattern != 0 && previous >= patterns/2
				if int(handled)+lost != 1 || lost < 0 || mustHandle && lost != 0 {
					t.Errorf("with the copies %03b after %03b, an event is handled %d times and lost %d times", pattern, previous, handled, lost)
				}
			}
		})
	}
	threads.Wait()
}
