// Package account keeps the account of time: each moment that memory costs a
// thread, counted once, under the outermost call that it happened in.
package account

import (
	"maps"
	"slices"
	"time"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/limits"
	"qtrace/report"
	"qtrace/trace"
)

// maxActive bounds the threads that have spans pending, since no event says that a thread has ended.
const maxActive = 1 << 10

// Account takes the events of one stream.
type Account struct {
	ledger  *ledger.Ledger
	table   *table
	ranking ranking
	threads map[threadKey]*thread // those that are active or have a row
	active  []*thread
	last    *thread // saves most faults the lookup
}

type threadKey struct {
	process *ledger.Process
	tid     int
}

// New returns an Account that has seen no event.
func New(l *ledger.Ledger) *Account {
	t := &table{from: -2 * latest, to: 2 * latest, byKey: map[rowKey]*row{}}
	t.narrowTo(&l.Scope)
	if !l.ForgetEnded { // a tracer that runs without end draws no pictures
		t.step = time.Millisecond
	}
	return &Account{ledger: l, table: t, threads: map[threadKey]*thread{}}
}

func (t *table) narrowTo(scope *ledger.Scope) {
	if scope.From > 0 {
		t.from = min(scope.From, latest)
	}
	if scope.To > 0 {
		t.to = min(scope.To, latest)
	}
}

// Add takes any event, in the window or not: a delay can reach into it from
// either side. b is the event's buffer, or nil.
func (a *Account) Add(event trace.Event, b *ledger.Buffer) {
	if _, ok := event.(*trace.Snapshot); ok { // it has narrowed the scope
		a.table.narrowTo(&a.ledger.Scope)
	}
	var t timed
	if !t.read(event, b, &a.ledger.Session.Start) {
		return
	}
	p := a.ledger.Process(t.pid)
	if p == nil {
		return
	}
	t.why = report.Why{Reason: t.delay.Reason, InCgroup: t.delay.Cgroup && t.delay.Reason == trace.ReasonReclaim}
	_, isTally := event.(*trace.AdviceTally)
	if t.why.Reason == trace.ReasonLock || mayHoldLock(&t) && !isTally {
		pairLocks(p, &t)
	}
	if !p.Shown || !a.table.has(&t.span) {
		return
	}
	if isTally && t.tid == 0 {
		a.table.add(nil, &t.span)
		return
	}
	owner := a.thread(p, t.tid)
	if !t.concurrent && t.begin < owner.until {
		if !owner.makeRoom(&t.span) {
			return
		}
		a.ranking.remove(func(e *entry) bool {
			return e.owner == owner && e.length() <= t.length() && 2*t.overlap(e.begin, e.end) >= e.length()
		})
	}
	if within := t.overlap(a.table.from, a.table.to); within > a.ranking.floor && t.count == 1 && (!t.concurrent || t.spent == t.length()) {
		a.ranking.add(entry{t.span, owner, within, a.ledger.Serial, b.Name(), t.detail})
	}
	// The ranking, which has taken t by now, shows only a fault's own stack.
	if fault, ok := event.(*trace.Fault); ok {
		t.stack = owner.stackOf(fault, a.ledger.PageSize)
	}
	owner.addGaps(&t.span, event, a.ledger.Session.Start.FaultCost)
	if t.concurrent {
		a.table.add(owner, &t.span)
		return
	}
	if len(owner.pending) == maxPending {
		owner.count(maxPending/2, a.table)
	}
	owner.pending, owner.until = append(owner.pending, t.span), max(owner.until, t.end)
}

func (a *Account) thread(p *ledger.Process, tid int) *thread {
	if t := a.last; t != nil && t.process == p && t.tid == tid {
		return t
	}
	t := a.threads[threadKey{p, tid}]
	if t == nil || t.pending == nil {
		if len(a.active) >= maxActive {
			a.settle()
		}
		if t == nil {
			t = &thread{process: p, tid: tid, until: -2 * latest}
		}
		t.name, t.pending = p.ThreadName(tid), []span{}
		a.threads[threadKey{p, tid}], a.active = t, append(a.active, t)
	}
	a.last = t
	return t
}

// settle counts all that is pending, and forgets the threads that have no row.
func (a *Account) settle() {
	for _, t := range a.active {
		t.count(len(t.pending), a.table)
		t.pending, t.runStack, t.marks = nil, nil, slices.Clone(t.marks[len(t.marks)-1:])
	}
	a.active, a.last = nil, nil
	clear(a.threads)
	for _, r := range a.table.rows {
		if t := r.thread; t != nil {
			a.threads[threadKey{t.process, t.tid}] = t
		}
	}
}

// Rename takes the present name of a thread.
func (a *Account) Rename(pid, tid int) {
	if p := a.ledger.Process(pid); p != nil {
		if t := a.threads[threadKey{p, tid}]; t != nil {
			t.name = p.ThreadName(tid)
		}
	}
}

// Reassign says that the fault with this serial number is on b, which may be nil.
func (a *Account) Reassign(serial uint64, b *ledger.Buffer) {
	for i := range a.ranking.entries {
		if e := &a.ranking.entries[i]; e.serial == serial {
			e.buffer = b.Name()
		}
	}
}

// Forget takes all of a process out of the account.
func (a *Account) Forget(p *ledger.Process) {
	gone := func(t *thread) bool { return t.process == p }
	a.table.forget(gone)
	a.ranking.remove(func(e *entry) bool { return gone(e.owner) })
	a.active, a.last = slices.DeleteFunc(a.active, gone), nil
	maps.DeleteFunc(a.threads, func(_ threadKey, t *thread) bool { return gone(t) })
}

// Report returns the account so far, without Unseen. It changes nothing.
func (a *Account) Report() report.TimeAccount {
	all := a.table.clone()
	for _, t := range a.active {
		for i := range t.pending {
			all.add(t, &t.pending[i])
		}
	}
	for all.step > 0 && min(a.ledger.Now-a.ledger.Scope.From, latest)/all.step >= limits.TimeSteps {
		all.widen()
	}
	rows := make([]report.TimeRow, len(all.rows))
	for i, r := range all.rows {
		for s := range r.slices {
			if slice := &r.slices[s]; slice.Blocker != nil {
				slice.Blocker = new(*slice.Blocker)
			}
		}
		rows[i] = report.TimeRow{Thread: a.describe(r.thread), What: r.what, CallSite: r.site, Why: r.why, Spent: r.Spent, Slices: r.slices}
	}
	account := report.NewTimeAccount(all.step, rows)
	for i := range a.ranking.entries[:min(len(a.ranking.entries), limits.Delays)] {
		e := &a.ranking.entries[i]
		account.Longest = append(account.Longest, e.describe(a.ledger.Session.Start.Wall, a.describe(e.owner)))
	}
	return account
}

func (a *Account) describe(t *thread) report.Thread {
	if t == nil {
		return report.Thread{Rank: -1}
	}
	start := &a.ledger.Session.Start
	return report.Thread{Host: start.Host.Name, Rank: start.Rank, PID: t.process.PID, TID: t.tid, Name: t.name}
}
