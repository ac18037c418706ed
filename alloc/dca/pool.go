// Package dca lends pooled pages to queue pairs while they have work, as the hns
// driver's dynamic context attachment does, so that many mostly idle QPs need
// little memory. A [Pool] plays the parts of both provider and driver; it makes
// no call to a device.
//
// A QP that has pages posts with two atomic operations on a status table and no
// system call. qtrace names the pool's chunks dca-pool and the table dca-status.
package dca

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"qtrace/alloc"
)

// PageBytes is the unit in which a pool lends memory, whatever the system's page.
const PageBytes = 4096

var (
	// ErrFull reports that a QP cannot get pages within Config.Max. It may
	// succeed once others have detached and Reclaim has run.
	ErrFull = errors.New("pool is at its limit")
	// ErrLocked reports that a QP's lock was never released: its holder has
	// died, or is a post that called the QP again.
	ErrLocked = errors.New("QP stayed locked")
)

// NoTable is the Config.Capacity of a pool that has no status table.
const NoTable = -1

// The bounds on a Config keep sizes from overflowing. QP numbers have 24 bits.
const (
	maxBytes    = 1 << 48
	maxCapacity = 1 << 24
)

// Config sets up a pool. The zero value is usable.
type Config struct {
	// Allocator supplies the chunks. The pool grows inside a post, so an allocator
	// without Populate faults in the data path. Nil means one with Populate.
	Allocator *alloc.Allocator
	// Unit is the step in which the pool grows, in bytes, rounded up to the
	// system page. Zero means 16 pages.
	Unit int
	// Min is how many free bytes to start with and to keep, rounded up to Unit.
	Min int
	// Max is the most bytes to hold, rounded up to Unit. Zero means no limit.
	Max int
	// Capacity is how many QPs the status table must hold; zero means a page's worth.
	// QPs beyond its end work too, but take the slow path at every post.
	Capacity int
}

// Stats is a pool's state at one moment.
type Stats struct {
	Bytes     int // in all chunks
	FreeBytes int // of those, lent to no QP
	SlowPosts int // posts that had to ask the pool; with a driver each is a system call
}

// A Pool lends pages to QPs. It is safe for concurrent use.
type Pool struct {
	config Config
	file   *os.File
	table  *Table

	mu      sync.Mutex
	closed  bool
	chunks  []*chunk
	stats   Stats
	qps     map[*QP]struct{}
	indexes []int // those given back, in descending order
}

type chunk struct {
	buffer *alloc.Buffer
	size   int
	free   [][]byte
}

// NewPool returns a pool that holds config.Min bytes.
func NewPool(config Config) (*Pool, error) {
	if err := config.applyDefaults(); err != nil {
		return nil, fmt.Errorf("new pool: %w", err)
	}
	p := &Pool{config: config, qps: map[*QP]struct{}{}}
	if err := p.open(); err != nil {
		return nil, fmt.Errorf("new pool: %w", errors.Join(err, p.Close()))
	}
	return p, nil
}

func (c *Config) applyDefaults() error {
	if min(c.Unit, c.Min, c.Max) < 0 || max(c.Unit, c.Min, c.Max) > maxBytes {
		return fmt.Errorf("%w: Unit, Min and Max must be between 0 and 2^48", alloc.ErrSize)
	}
	if c.Capacity < NoTable || c.Capacity > maxCapacity {
		return fmt.Errorf("%w: Capacity is %d, want NoTable or 0 to %d", alloc.ErrSize, c.Capacity, maxCapacity)
	}
	page := os.Getpagesize()
	c.Allocator = cmp.Or(c.Allocator, &alloc.Allocator{Populate: true})
	c.Unit = roundUp(cmp.Or(c.Unit, 16*page), page)
	c.Min, c.Max = roundUp(c.Min, c.Unit), roundUp(c.Max, c.Unit)
	if c.Max != 0 && c.Min > c.Max {
		return fmt.Errorf("%w: Min %d exceeds Max %d", alloc.ErrConfig, c.Min, c.Max)
	}
	return nil
}

func (p *Pool) open() (err error) {
	if p.config.Capacity != NoTable {
		if p.file, err = createTable(max(p.config.Capacity, 1)); err != nil {
			return fmt.Errorf("create status table: %w", err)
		}
		if p.table, err = mapTable(p.file, p.config.Allocator.Quiet); err != nil {
			return err
		}
	}
	if p.config.Min > 0 {
		return p.grow(p.config.Min)
	}
	return nil
}

// TableFile returns the status table's file, for another process to give to
// [OpenTable], or nil with NoTable. The pool closes it.
func (p *Pool) TableFile() *os.File { return p.file }

// Stats returns the pool's state.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

// Reclaim takes back the pages of every QP that has detached or been revoked
// and is not posting, then frees empty chunks down to Min. The driver does this
// once a second; here the caller chooses when.
func (p *Pool) Reclaim() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for q := range p.qps {
		// Post takes the QP's lock before the pool's, so waiting for it here could deadlock.
		if !q.reclaimable() || !q.status.tryLock() {
			continue
		}
		if q.reclaimable() {
			q.returnPages()
		}
		q.status.unlock()
	}
	return p.shrink(p.config.Min)
}

// Close frees the pool. It returns alloc.ErrBusy while a QP is open, and
// alloc.ErrFreed the second time.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return fmt.Errorf("close pool: %w", alloc.ErrFreed)
	case len(p.qps) > 0:
		return fmt.Errorf("close pool: %w: close its %d QPs first", alloc.ErrBusy, len(p.qps))
	}
	err := p.shrink(0)
	if err != nil {
		return err
	}
	p.closed = true
	if p.table != nil {
		err = p.table.Close()
	}
	if p.file != nil {
		err = errors.Join(err, p.file.Close())
	}
	return err
}

// grow adds a chunk of size bytes, a multiple of the unit.
func (p *Pool) grow(size int) error {
	buffer, err := p.config.Allocator.Alloc(alloc.Spec{Kind: alloc.DCAPool, Size: size})
	if err != nil {
		return err
	}
	c := &chunk{buffer: buffer, size: size, free: slices.Collect(slices.Chunk(buffer.Bytes(), PageBytes))}
	p.chunks = append(p.chunks, c)
	p.stats.Bytes += size
	p.stats.FreeBytes += size
	return nil
}

// shrink frees empty chunks, the newest first, while keep free bytes remain.
func (p *Pool) shrink(keep int) error {
	for i, c := range slices.Backward(p.chunks) {
		if len(c.free)*PageBytes < c.size || p.stats.FreeBytes-c.size < keep {
			continue
		}
		if err := c.buffer.Free(); err != nil {
			return fmt.Errorf("shrink pool: %w", err)
		}
		p.chunks = slices.Delete(p.chunks, i, i+1)
		p.stats.Bytes -= c.size
		p.stats.FreeBytes -= c.size
	}
	return nil
}

// lend takes size bytes of pages from the oldest chunks, all or none.
func (p *Pool) lend(size int) ([]page, error) {
	if short := size - p.stats.FreeBytes; short > 0 {
		// A chunk of the QP's size can be freed when that QP returns its pages.
		step := roundUp(size, p.config.Unit)
		if p.config.Max != 0 {
			step = min(step, p.config.Max-p.stats.Bytes)
		}
		if step < short {
			return nil, fmt.Errorf("%w: %d bytes wanted, %d free, %d of %d held",
				ErrFull, size, p.stats.FreeBytes, p.stats.Bytes, p.config.Max)
		}
		if err := p.grow(step); err != nil {
			return nil, err
		}
	}
	pages := make([]page, 0, size/PageBytes)
	for _, c := range p.chunks {
		keep := max(len(c.free)-(size/PageBytes-len(pages)), 0)
		for _, mem := range c.free[keep:] {
			pages = append(pages, page{mem, c})
		}
		c.free = c.free[:keep]
	}
	p.stats.FreeBytes -= size
	return pages, nil
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
