package decode

import (
	"testing"
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func TestTheLargestShareIsTheReason(t *testing.T) {
	const ms = uint64(time.Millisecond)
	type spent map[kernel.Share]uint64
	locked := trace.Delay{Reason: trace.ReasonLock, Holder: 7, HolderComm: "ps"}
	for _, c := range []struct {
		name       string
		spent      spent // of 10 ms
		record     kernel.Delay
		lacksHooks bool
		want       trace.Delay
	}{
		{name: "it ran", want: trace.Delay{Reason: trace.ReasonWork}},
		{name: "a short sleep", spent: spent{kernel.ShareLock: 2 * ms}, want: trace.Delay{Reason: trace.ReasonWork}},
		{name: "a long sleep", spent: spent{kernel.ShareLock: 6 * ms}, want: locked},
		{name: "no CPU after it", spent: spent{kernel.ShareLock: 3 * ms, kernel.SharePreempted: 6 * ms}, want: trace.Delay{Reason: trace.ReasonPreempted}},
		{name: "a sleep with no name", spent: spent{kernel.ShareSleep: 6 * ms, kernel.ShareIo: 3 * ms}, want: trace.Delay{Reason: trace.ReasonUnknown}},
		{name: "a cgroup", spent: spent{kernel.ShareCgroupReclaim: 6 * ms}, want: trace.Delay{Reason: trace.ReasonReclaim, Cgroup: true}},
		{name: "it spun", record: kernel.Delay{Contended: 9 * ms}, want: locked},
		{name: "it spun briefly", record: kernel.Delay{Contended: ms}, want: trace.Delay{Reason: trace.ReasonWork}},
		{
			name: "it had no CPU to spin on", spent: spent{kernel.SharePreempted: 8 * ms}, record: kernel.Delay{Contended: 10 * ms},
			want: trace.Delay{Reason: trace.ReasonPreempted},
		},
		{name: "huge pages", record: kernel.Delay{HugeFaults: 64}, want: trace.Delay{Reason: trace.ReasonHugePage}},
		{name: "mostly small pages", record: kernel.Delay{HugeFaults: 5000}, want: trace.Delay{Reason: trace.ReasonWork}},
		{
			name: "making a huge page", spent: spent{kernel.ShareCompaction: 6 * ms}, record: kernel.Delay{HugeFaults: 1},
			want: trace.Delay{Reason: trace.ReasonCompaction},
		},
		{name: "a switch was missed", record: kernel.Delay{Unseen: true, HugeFaults: 1}, want: trace.Delay{Reason: trace.ReasonUnknown}},
		{name: "a group is missing", lacksHooks: true, want: trace.Delay{Reason: trace.ReasonUnknown}},
		{name: "enough was seen", spent: spent{kernel.ShareLock: 6 * ms}, record: kernel.Delay{Unseen: true}, want: locked},
		{
			name: "too little was seen", spent: spent{kernel.ShareLock: 4 * ms, kernel.ShareSleep: 3 * ms}, record: kernel.Delay{Unseen: true},
			want: trace.Delay{Reason: trace.ReasonUnknown},
		},
	} {
		r := c.record
		r.Duration, r.Holder, r.HolderComm = 10*ms, 7, [16]byte{'p', 's'}
		for share, ns := range c.spent {
			r.Spent[share] = uint32(ns >> kernel.ShareShift)
		}
		if got := new(divide(&r, c.lacksHooks)).largest(); got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}

func TestADelayExplainsOneCall(t *testing.T) {
	p := &process{delays: map[int]delay{7: {running: time.Second, runningIs: trace.ReasonWork}, 8: {running: time.Second, runningIs: trace.ReasonWork}}}
	for _, c := range []struct {
		tid      int
		duration time.Duration
		want     trace.Reason
	}{
		{7, time.Second, trace.ReasonWork},
		{7, time.Second, trace.ReasonUnknown},      // the ring had no room for the record
		{8, trace.LongDelay - 1, trace.ReasonNone}, // it had none for the call that the record was about
		{8, trace.LongDelay, trace.ReasonUnknown},
	} {
		if got := p.takeDelay(c.tid, c.duration).Reason; got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
