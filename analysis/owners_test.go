package analysis

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

func ownerLines(r *Report) (lines []string) {
	for _, o := range r.Owners {
		lines = append(lines, fmt.Sprintf("%d %v %s: found %d created %d destroyed %d failed %d held %d, %d of %d pages",
			o.PID, o.Object, o.CallSite, o.Found, o.Created, o.Destroyed, o.Failed, o.Held, o.HeldBytes/page, o.PeakBytes/page))
	}
	return lines
}

// sessions holds 2 pages from before the trace, opens three sessions in the second second, and ends one in the third.
func sessions() *stream {
	s := newStream()
	s.foundMR(at(ring, 2*page))
	s.now = time.Second
	var last madeObject
	for i := range uint64(3) {
		last = s.registerIn("open_session", at(heap+i*mib+100, 3*page))
	}
	s.createIn("open_session", trace.ObjectQP, page)
	add(s, &trace.Control{Object: trace.ObjectMR, Device: "hns_1", Errno: syscall.EFAULT, Duration: time.Millisecond, Stack: siteStack("open_session")})
	s.now = 2 * time.Second
	s.unmake(last)
	s.now = 3 * time.Second
	s.exit(0)
	s.now = 4 * time.Second
	add(s, &trace.Stop{})
	return s
}

func TestOwners(t *testing.T) {
	r := sessions().report(t, Options{})
	equal(t, "the first", r.Owners[0], report.Owner{
		PID: parent, Object: trace.ObjectMR, CallSite: "open_session", Devices: []string{"hns_0", "hns_1"}, Host: "node", Rank: -1,
		Created: 3, Destroyed: 1, Failed: 1, Held: 2, HeldBytes: 8 * page, PeakBytes: 12 * page,
		CreateTime: 1030 * time.Microsecond, PinTime: 12 * time.Microsecond, DestroyTime: 2 * time.Microsecond, Worst: time.Millisecond,
	})
	equal(t, "the rest", ownerLines(r)[1:], []string{
		"100 mr : found 1 created 0 destroyed 0 failed 0 held 1, 2 of 2 pages",
		"100 qp open_session: found 0 created 1 destroyed 0 failed 0 held 1, 1 of 1 pages",
	})
	equal(t, "steps", []any{r.Pinned.Step, len(r.Pinned.Bytes)}, []any{r.Timeline.Step, len(r.Timeline.Buckets)})
	equal(t, "pinned over time", slices.Compact(r.Pinned.Bytes), []uint64{2 * page, 15 * page, 11 * page, 0})
}

func TestOwnersAreNarrowed(t *testing.T) {
	s := sessions()
	queues := []trace.Kind{trace.KindSQ}
	whole := s.report(t, Options{})
	equal(t, "--kind", ownerLines(s.report(t, Options{Kinds: queues})), ownerLines(whole)[2:])
	equal(t, "--kind on a saved report", ownerLines(whole.Narrow(queues)), ownerLines(whole)[2:])
	equal(t, "--pid", ownerLines(s.report(t, Options{PIDs: []int{child}})), nil)
	equal(t, "--to", ownerLines(s.report(t, Options{To: 1500 * time.Millisecond}))[0], "100 mr open_session: found 0 created 3 destroyed 0 failed 1 held 3, 12 of 12 pages")
	equal(t, "--from", ownerLines(s.report(t, Options{From: 1500 * time.Millisecond}))[0], "100 mr open_session: found 3 created 0 destroyed 1 failed 0 held 2, 8 of 12 pages")
	late := s.report(t, Options{From: 2500 * time.Millisecond})
	equal(t, "a later --from", ownerLines(late)[0], "100 mr open_session: found 2 created 0 destroyed 0 failed 0 held 2, 8 of 8 pages")
	equal(t, "its peak", late.Pinned.Peak(), 11*page)
	equal(t, "--from after the exit", ownerLines(s.report(t, Options{From: 3500 * time.Millisecond})), nil)
	equal(t, "without ended processes", ownerLines(s.report(t, Options{ForgetEnded: true})), nil)

	var shown []trace.Object
	s.analyze(Options{Kinds: queues, Observer: func(event trace.Event, about Attribution) {
		if e, ok := event.(*trace.Control); ok && !about.Omitted {
			shown = append(shown, e.Object)
		}
	}})
	equal(t, "events", shown, []trace.Object{trace.ObjectQP})
}

func TestAnExecOrACloseDestroysWhatWasHeld(t *testing.T) {
	s := newStream()
	s.registerIn("main", at(heap, 4*page))
	add(s, &trace.Exec{Comm: "again"})
	s.registerIn("main", at(heap, page))
	s.closeOn(s.registerIn("main", at(heap, page)))
	r := s.report(t, Options{})
	equal(t, "owners", ownerLines(r), []string{"100 mr main: found 0 created 3 destroyed 2 failed 0 held 1, 1 of 4 pages"})
	equal(t, "bytes in the profile", r.OwnerSamples[0].HeldBytes, page)
}

func TestOwnersStayWithASharedAddressSpace(t *testing.T) {
	s := newStream()
	s.registerIn("start", at(heap, page))
	s.fork(child).Origin = trace.OriginVfork
	s.as(parent)
	equal(t, "owners", ownerLines(s.report(t, Options{})), []string{"100 mr start: found 0 created 1 destroyed 0 failed 0 held 1, 1 of 1 pages"})
	s.exit(0)
	equal(t, "owners after the first has gone", ownerLines(s.report(t, Options{ForgetEnded: true})),
		[]string{"200 mr start: found 0 created 1 destroyed 0 failed 0 held 1, 1 of 1 pages"})
}

func TestDeviceFaultsGoToTheOwnerOfTheRegistration(t *testing.T) {
	s := newStream()
	o := s.registerIn("map_table", at(heap, mib))
	o.buffer.Backing, o.buffer.DeviceWatched, o.HeldBytes = trace.BackingOnDemand, true, 0
	for i := range 5 {
		add(s, &trace.DeviceFault{Range: at(heap, page), ID: o.Buffer, Duration: time.Millisecond, Prefetch: i < 2})
	}
	r := s.report(t, Options{})
	equal(t, "faults", []uint64{r.Owners[0].DeviceFaults, r.OwnerSamples[0].DeviceFaults}, []uint64{3, 3})
	equal(t, "stall", r.Owners[0].DeviceStall, 3*time.Millisecond)
	equal(t, "pinned", r.Pinned.Bytes, []uint64{})
}

func TestMergedOwners(t *testing.T) {
	first, second := sessions(), sessions()
	first.start.Rank, second.start.Rank, second.start.Wall = 0, 1, epoch.Add(1500*time.Millisecond)
	merged := report.Merge(first.report(t, Options{}), second.report(t, Options{}))
	equal(t, "ranks", []int{merged.Owners[0].Rank, merged.Owners[1].Rank, len(merged.Owners)}, []int{0, 1, 6})
	sum := report.SumOwners(merged.Owners)[0]
	equal(t, "the sum", []uint64{sum.Held, sum.HeldBytes, sum.Folded, uint64(sum.PID)}, []uint64{4, 16 * page, 2, 0})
	equal(t, "its samples", merged.OwnerSamples[1].HeldBytes, 16*page)
	equal(t, "pinned at once", merged.Pinned.Peak(), (11+15)*page)
	parsed, err := ParseReport(encode(t, merged))
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "read back", parsed.Owners, merged.Owners)
}

// The model is a plain list of what is held, while both limits are passed.
func TestOwnersAddUpPastTheirLimits(t *testing.T) {
	random, s := rand.New(rand.NewPCG(3, 4)), newStream()
	var want report.Owner
	for pid := 1000; pid < 1004; pid++ {
		s.as(pid)
		add(s, &trace.Process{Comm: "app"})
		var held []madeObject
		for i := range limits.Owners + 100 {
			o := s.createIn(fmt.Sprint("site", pid%3, i), trace.ObjectCQ, uint64(random.IntN(4))*page)
			held, want.Created, want.Held, want.HeldBytes = append(held, o), want.Created+1, want.Held+1, want.HeldBytes+o.HeldBytes
			if at := random.IntN(3 * len(held)); at < len(held) {
				s.unmake(held[at])
				want.Destroyed, want.Held, want.HeldBytes = want.Destroyed+1, want.Held-1, want.HeldBytes-held[at].HeldBytes
				held[at], held = held[len(held)-1], held[:len(held)-1]
			}
		}
		if pid < 1003 {
			s.exit(0)
		}
	}
	r := s.report(t, Options{})
	var got report.Owner
	var sampled uint64
	for i := range r.Owners {
		got.Add(&r.Owners[i])
	}
	for _, sample := range r.OwnerSamples {
		sampled += sample.HeldBytes
	}
	equal(t, "totals", []uint64{got.Created, got.Destroyed, got.Held, got.HeldBytes, sampled}, []uint64{want.Created, want.Destroyed, want.Held, want.HeldBytes, want.HeldBytes})
	if len(r.Owners) > 3*limits.Owners+10 || !slices.Contains(r.Warnings, limits.OwnersWarning) {
		t.Errorf("%d owners, and the warnings %q", len(r.Owners), r.Warnings)
	}
}
