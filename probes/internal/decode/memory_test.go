package decode_test

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"qtrace/probes/internal/capture"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if !reflect.DeepEqual(want, got) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

// number reads decimal, or hexadecimal after 0x.
func number(t *testing.T, word string) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(word, 0, 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// one returns the only event of a type for which keep is true.
func one[E trace.Event](t *testing.T, events []trace.Event, keep func(E) bool) E {
	t.Helper()
	kept := slices.DeleteFunc(capture.Only[E](events), func(e E) bool { return !keep(e) })
	if len(kept) != 1 {
		t.Fatalf("%d events of type %T match, want 1", len(kept), *new(E))
	}
	return kept[0]
}

// replay returns a run and its events, which must have no notice.
func replay(t *testing.T, name string) (*capture.Run, []trace.Event) {
	t.Helper()
	run := capture.Load(t, name)
	events := run.Replay(t)
	for _, notice := range capture.Only[*trace.Notice](events) {
		t.Errorf("%s: %s", name, notice.Text)
	}
	return run, events
}

func TestCausesAndPopulatesEqualGetrusage(t *testing.T) {
	run, events := replay(t, "causes")
	rings := run.Lines("")
	equal(t, "rings", 7, len(rings))
	for _, ring := range rings {
		b := one(t, events, func(b *trace.Buffer) bool { return b.Name == ring[0] })
		var faults, populated uint64
		for _, f := range capture.Only[*trace.Fault](events) {
			if f.PID == b.PID && f.Time > b.Time && b.Contains(f.Address) {
				faults++
				equal(t, "cause", b.Name, f.Cause.String())
			}
		}
		for _, p := range capture.Only[*trace.Populate](events) {
			if p.Range == b.Range {
				populated += p.Faults
			}
		}
		equal(t, "faults on "+b.Name, number(t, ring[1]), faults)
		equal(t, "populated on "+b.Name, number(t, ring[2]), populated)
	}
}

// The workload gives each advice from -1 to MADV_POPULATE_WRITE twice, the second time at an address that is not aligned.
func TestAdviceAndItsFailures(t *testing.T) {
	_, events := replay(t, "causes")
	var refused, want []trace.Advice
	for advice := trace.Advice(-1); advice <= trace.AdvicePopulateWrite; advice++ {
		want = append(want, advice)
	}
	var remote []string
	for _, a := range capture.Only[*trace.Advise](events) {
		if a.Start%kernel.PageSize == 1 && a.Errno == syscall.EINVAL {
			refused = append(refused, a.Advice)
		}
		if a.Call == trace.CallProcessMadvise {
			remote = append(remote, fmt.Sprint(a.Advice, a.Bytes()/kernel.PageSize, a.Target == a.PID, a.Errno == syscall.ENOMEM))
		}
	}
	equal(t, "refused advice", want, refused)
	equal(t, "process_madvise before and after munmap", []string{"COLD 40 true false", "PAGEOUT 40 true true"}, remote)
}

func TestLateAttachFindsAnnouncedBuffers(t *testing.T) {
	run, events := replay(t, "allocring-attach")
	const crowd, pages = 1500, 32
	equal(t, "buffers", crowd+2, len(capture.Only[*trace.Buffer](events)))
	equal(t, "command", "allocring", one(t, events, func(*trace.Process) bool { return true }).Comm)
	for name, cold := range map[string]uint64{"warm": 0, "cold": pages} {
		b := one(t, events, func(b *trace.Buffer) bool { return b.Name == name && b.Found && b.Number == 17 })
		equal(t, "cold pages of "+name, cold, one(t, events, func(r *trace.Residency) bool { return r.ID == b.ID }).Cold)
		faults := slices.DeleteFunc(capture.Only[*trace.Fault](events), func(f *trace.Fault) bool { return !b.Contains(f.Address) })
		equal(t, "faults on "+name, cold, uint64(len(faults)))
		if name == "cold" {
			equal(t, "address", number(t, run.Lines("ready")[0][1]), b.Start)
		}
	}
}

// pitfall returns the process and the address that the workload pitfalls printed.
func pitfall(t *testing.T, run *capture.Run, outcome string) (pid int, address uint64) {
	t.Helper()
	words := run.Lines("pitfall")[0]
	equal(t, "outcome", outcome, words[4])
	return int(number(t, words[2])), number(t, "0x"+words[3])
}

func TestAChildThatDiesBesideARegistration(t *testing.T) {
	run, events := replay(t, "spill")
	pid, address := pitfall(t, run, "child-died")
	mr := one(t, events, func(b *trace.Buffer) bool { return b.Start == address })
	equal(t, "registration", "mr rxe0 1000", fmt.Sprint(mr.Kind, " ", mr.Device, " ", mr.Bytes()))
	page := mr.Pages(kernel.PageSize)
	one(t, events, func(a *trace.Advise) bool { return a.Range == page && a.Advice == trace.AdviceDontFork && a.Errno == 0 })
	child := one(t, events, func(p *trace.Process) bool { return p.Parent == pid && p.Origin == trace.OriginFork })
	one(t, events, func(s *trace.Signal) bool { return s.PID == child.PID && page.Contains(s.Address) && !s.Handled })
	equal(t, "the child's signal", syscall.SIGSEGV, one(t, events, func(e *trace.Exit) bool { return e.PID == child.PID }).Signal)
}

func TestAPinThatTheLimitRefuses(t *testing.T) {
	run, events := replay(t, "memlock-limit")
	_, address := pitfall(t, run, "refused")
	pin := one(t, events, func(p *trace.Pin) bool { return p.Errno != 0 })
	equal(t, "range", trace.Range{Start: address, End: address + 1<<20}, pin.Range)
	equal(t, "errno", syscall.ENOMEM, pin.Errno)
	equal(t, "limit", 512<<10, pin.MemlockLimit)
}

func TestAnUnmapDoesNotEndARegistration(t *testing.T) {
	run, events := replay(t, "stale-munmap")
	_, address := pitfall(t, run, "sent-old-data")
	mr := one(t, events, func(b *trace.Buffer) bool { return b.Start == address })
	unmap := one(t, events, func(u *trace.Unmap) bool { return u.Time > mr.Time && u.Contains(address) })
	for _, release := range capture.Only[*trace.Release](events) {
		if release.ID == mr.ID && release.Time <= unmap.Time {
			t.Errorf("the registration ended at %v", release.Time)
		}
	}
}

// Whichever type of record the ring loses, the faults stay exact and nothing panics.
func TestLostRecords(t *testing.T) {
	for _, name := range []string{"causes", "lap", "spill"} {
		run := capture.Load(t, name)
		want := len(capture.Only[*trace.Fault](run.Replay(t)))
		for kind, layout := range kernel.RecordStructs {
			if kind == kernel.RecordFault || testing.Short() && name != "spill" {
				continue
			}
			events := run.Replay(t, func(r kernel.Record) kernel.Record {
				if r.Head().Type == kind {
					return nil
				}
				return r
			})
			equal(t, "faults of "+name+" without "+layout.Name(), want, len(capture.Only[*trace.Fault](events)))
		}
	}
}

func notices(events []trace.Event, incomplete bool, words string) (count int) {
	for _, notice := range capture.Only[*trace.Notice](events) {
		if notice.Incomplete == incomplete && strings.Contains(notice.Text, words) {
			count++
		}
	}
	return count
}
