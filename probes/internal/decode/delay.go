package decode

import (
	"cmp"
	"slices"
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() { register(kernel.RecordDelay, (*Decoder).onDelay) }

// delayOf has the reason for each share of a thread's time.
var delayOf = [kernel.Shares]trace.Delay{
	kernel.ShareSleep:         {Reason: trace.ReasonUnknown},
	kernel.ShareLock:          {Reason: trace.ReasonLock},
	kernel.ShareReclaim:       {Reason: trace.ReasonReclaim},
	kernel.ShareCgroupReclaim: {Reason: trace.ReasonReclaim, Cgroup: true},
	kernel.ShareCompaction:    {Reason: trace.ReasonCompaction},
	kernel.ShareIo:            {Reason: trace.ReasonIO},
	kernel.ShareUserfault:     {Reason: trace.ReasonUserfault},
	kernel.SharePreempted:     {Reason: trace.ReasonPreempted},
}

// delay is the time of one slow fault or call, divided up.
type delay struct {
	shares     [kernel.Shares]time.Duration
	running    time.Duration // what is left
	runningIs  trace.Reason
	holder     int
	holderComm string
}

func (d *Decoder) onDelay(record kernel.Record) {
	r := kernel.As[kernel.Delay](record)
	p := d.known(int(r.Head.Pid))
	if p == nil {
		return
	}
	if p.delays == nil {
		p.delays = map[int]delay{}
	}
	p.delays[int(r.Head.Tid)] = divide(r, slices.ContainsFunc(d.missing, hidesStage))
}

// hidesStage reports whether, without a group, a thread may run in reclaim or compaction unseen.
func hidesStage(g kernel.GroupState) bool { return g.Explains && g.Name != kernel.GroupNUMAScan }

func divide(r *kernel.Delay, lacksHooks bool) delay {
	// Clearing the smallest huge page takes longer than this, and a fault on a small page less.
	const hugeFault = 10 * time.Microsecond
	t := delay{running: time.Duration(r.Duration), runningIs: trace.ReasonWork, holder: int(r.Holder), holderComm: kernel.String(r.HolderComm[:])}
	for share, spent := range r.Spent {
		t.shares[share] = time.Duration(spent) << kernel.ShareShift
		t.running -= t.shares[share]
	}
	// What it spent on the CPU while another call had the lock, it spent spinning.
	spun := min(time.Duration(r.Contended)-t.shares[kernel.ShareLock]-t.shares[kernel.SharePreempted], t.running)
	if spun > 0 {
		t.shares[kernel.ShareLock] += spun
		t.running -= spun
	}
	if r.Unseen || lacksHooks {
		t.runningIs = trace.ReasonUnknown
	} else if r.HugeFaults > 0 && t.running/time.Duration(r.HugeFaults) >= hugeFault {
		t.runningIs = trace.ReasonHugePage
	}
	return t
}

// move counts one share as another.
func (t *delay) move(from, to kernel.Share) {
	t.shares[from], t.shares[to] = 0, t.shares[to]+t.shares[from]
}

// largest returns the reason that has the most time.
func (t *delay) largest() trace.Delay {
	unknown := t.shares[kernel.ShareSleep]
	if t.runningIs == trace.ReasonUnknown {
		unknown += t.running
	}
	found, most := delayOf[kernel.ShareSleep], unknown
	if t.running > most {
		found, most = trace.Delay{Reason: t.runningIs}, t.running
	}
	for share, spent := range t.shares {
		if spent > most {
			found, most = delayOf[share], spent
		}
	}
	if found.Reason == trace.ReasonLock && t.holder != 0 {
		found.Holder, found.HolderComm = t.holder, t.holderComm
	}
	return found
}

// popDelay returns what the thread's last record said, if that was about its delay.
func (p *process) popDelay(tid int) (t delay, ok bool) {
	if t, ok = p.delays[tid]; ok {
		delete(p.delays, tid)
	}
	return t, ok
}

// takeDelay gives the reason for the call that a thread has just ended.
func (p *process) takeDelay(tid int, duration time.Duration) trace.Delay {
	t, _ := p.popDelay(tid)
	return orUnknown(t.largest(), duration)
}

func (d *Decoder) faultDelay(p *process, r *kernel.Fault) trace.Delay {
	t, ok := p.popDelay(int(r.Head.Tid))
	mapping := p.space.At(r.Address).Value
	switch stored := mapping != nil && mapping.Stored || d.fault.Cause == trace.CauseSwap; {
	case ok && stored && r.Flags&kernel.FaultMajor != 0:
		// The thread itself sets the read up, or unpacks the page, and some file systems have it wait in a way of their own.
		t.move(kernel.ShareSleep, kernel.ShareIo)
		t.shares[kernel.ShareIo], t.running = t.shares[kernel.ShareIo]+t.running, 0
	case !stored && r.Flags&kernel.FaultMajor == 0:
		// The kernel counts any wait for a page as one for I/O, even if the page is only being migrated.
		t.move(kernel.ShareIo, kernel.ShareSleep)
	}
	return orUnknown(t.largest(), time.Duration(r.Duration))
}

// orUnknown gives every long delay a reason, and no other.
func orUnknown(found trace.Delay, duration time.Duration) trace.Delay {
	if duration < trace.LongDelay {
		return trace.Delay{}
	}
	found.Reason = cmp.Or(found.Reason, trace.ReasonUnknown)
	return found
}
