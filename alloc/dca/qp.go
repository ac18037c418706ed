package dca

import (
	"fmt"
	"slices"
	"sync/atomic"

	"qtrace/alloc"
)

// A QP is a ring that has pages only while it needs them. It is safe for
// concurrent use: posts exclude one another.
type QP struct {
	pool    *Pool
	size    int
	index   int
	status  status
	inTable bool      // its bits are in the table
	own     [2]uint64 // its bits, if they are not in the table

	// ready is its ring while a post may use that without asking the pool.
	ready atomic.Pointer[Ring]

	// Guarded by the pool's lock.
	ring     *Ring // nil while it has no pages
	detached bool
	closed   bool
}

type page struct {
	mem   []byte
	chunk *chunk
}

// A Ring is a QP's memory during one post. Its pages need not be adjacent.
type Ring struct {
	pages []page
	fresh bool
}

// Fresh reports that the QP has just been given these pages. They hold whatever
// their last owner left.
func (r *Ring) Fresh() bool { return r.fresh }

// At returns the memory from an offset in the ring to the end of that page, or
// nil if the offset lies outside the ring.
func (r *Ring) At(offset int) []byte {
	if i := uint(offset) / PageBytes; i < uint(len(r.pages)) {
		return r.pages[i].mem[uint(offset)%PageBytes:]
	}
	return nil
}

// NewQP returns a QP whose ring has size bytes, rounded up to PageBytes. It gets
// the lowest free index, and no pages until its first post.
func (p *Pool) NewQP(size int) (*QP, error) {
	if size <= 0 || size > maxBytes {
		return nil, fmt.Errorf("new QP: %w: %d is not between 1 and 2^48 bytes", alloc.ErrSize, size)
	}
	q := &QP{pool: p, size: roundUp(size, PageBytes)}
	if p.config.Max != 0 && q.size > p.config.Max {
		return nil, fmt.Errorf("new QP: %w: %d bytes can never fit in %d", ErrFull, size, p.config.Max)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, fmt.Errorf("new QP: pool %w", alloc.ErrFreed)
	}
	q.index = len(p.qps)
	if last := len(p.indexes) - 1; last >= 0 {
		q.index, p.indexes = p.indexes[last], p.indexes[:last]
	}
	if p.table != nil {
		q.status, q.inTable = p.table.status(q.index)
	}
	if !q.inTable {
		q.status = status{buf: &q.own[0], sync: &q.own[1], bit: 1}
	}
	p.qps[q] = struct{}{}
	return q, nil
}

// Index returns the QP's place in the status table, which may be past its end.
func (q *QP) Index() int { return q.index }

// Post runs write with the QP's ring, attaching pages first if it has none.
// Nothing can take the pages away meanwhile. write must neither keep the ring
// nor call Post or Close on this QP.
func (q *QP) Post(write func(*Ring)) error {
	// The bits of a closed QP may be unmapped, so ready is also tested before the lock is taken.
	if q.ready.Load() == nil || !q.status.tryLock() {
		return q.postSlowPath(write)
	}
	ring := q.ready.Load()
	if ring == nil || !q.status.attached() {
		q.status.unlock()
		return q.postSlowPath(write)
	}
	defer q.status.unlock()
	write(ring)
	return nil
}

func (q *QP) postSlowPath(write func(*Ring)) error {
	if err := q.lock(); err != nil {
		return fmt.Errorf("post: %w", err)
	}
	defer q.status.unlock()
	ring, err := q.attach()
	if err != nil {
		return fmt.Errorf("post: %w", err)
	}
	write(ring)
	return nil
}

// lock waits for the QP's bit, unless the QP is closed.
func (q *QP) lock() error {
	q.pool.mu.Lock()
	closed := q.closed
	q.pool.mu.Unlock()
	if closed {
		return alloc.ErrFreed
	}
	return q.status.lock()
}

// attach is called with the QP's bit held.
func (q *QP) attach() (*Ring, error) {
	p := q.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if q.closed {
		return nil, alloc.ErrFreed
	}
	p.stats.SlowPosts++
	ring := q.ring
	if ring == nil || !q.status.attached() {
		q.returnPages()
		pages, err := p.lend(q.size)
		if err != nil {
			return nil, err
		}
		q.ring, ring = &Ring{pages: pages}, &Ring{pages: pages, fresh: true}
		q.status.setAttached(true)
	}
	q.detached = false
	if q.inTable {
		q.ready.Store(q.ring)
	}
	return ring, nil
}

// Detach says that all posted work is complete, so that [Pool.Reclaim] may take
// the pages. A post before then keeps them. Never detach a QP that has receives
// outstanding.
func (q *QP) Detach() {
	q.pool.mu.Lock()
	defer q.pool.mu.Unlock()
	q.detached = true
	q.ready.Store(nil)
}

// reclaimable is called with the pool's lock held.
func (q *QP) reclaimable() bool { return q.ring != nil && (q.detached || !q.status.attached()) }

// returnPages is called with both locks held.
func (q *QP) returnPages() {
	q.ready.Store(nil)
	q.status.setAttached(false)
	if q.ring == nil {
		return
	}
	for _, page := range q.ring.pages {
		page.chunk.free = append(page.chunk.free, page.mem)
	}
	q.pool.stats.FreeBytes += q.size
	q.ring = nil
}

// Close gives back the QP's pages and index, once any post has ended. Later
// calls return alloc.ErrFreed. They must not overlap the pool's Close.
func (q *QP) Close() error {
	if err := q.lock(); err != nil {
		return fmt.Errorf("close QP: %w", err)
	}
	p := q.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	defer q.status.unlock()
	if q.closed {
		return fmt.Errorf("close QP: %w", alloc.ErrFreed)
	}
	q.returnPages()
	q.closed = true
	delete(p.qps, q)
	at, _ := slices.BinarySearchFunc(p.indexes, q.index, func(a, b int) int { return b - a })
	p.indexes = slices.Insert(p.indexes, at, q.index)
	return p.shrink(p.config.Min)
}
