// Package layout sizes queues as rdma-core's providers do, and allocates all
// the buffers of one queue at once: rings, wrid arrays and doorbell record.
package layout

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"qtrace/alloc"
)

// Provider is the library whose sizes to follow. Limits that depend on the
// device are not checked.
type Provider uint8

// The providers. QPs are reliable connected ones without inline data.
const (
	HNS Provider = iota // HIP09, with 64-byte CQEs
	Erdma
	MLX5  // with 64-byte CQEs
	Mthca // a mem-free card
)

// Work is what a caller asks of a work queue.
type Work struct {
	Depth int // outstanding requests
	SGE   int // scatter-gather entries in a request
}

// The bounds on a request are above those of every device, and keep sizes from overflowing.
const (
	maxDepth = 1 << 24
	maxSGE   = 1 << 10
)

// A Ring is an array of equal entries.
type Ring struct {
	Kind    alloc.Kind
	Entries int
	Stride  int      // bytes in an entry
	Bytes   []byte   // Entries times Stride of them
	WRID    []uint64 // one for each entry of an SQ, RQ, SRQ or RWQ

	align int // within its buffer; zero means the system page
}

// A Queue is the memory of one CQ, QP, SRQ or receive WQ.
type Queue struct {
	Rings    []Ring
	Doorbell []byte // the record

	mu      sync.Mutex
	buffers []*alloc.Buffer
}

// Ring returns the ring of that kind, or nil.
func (q *Queue) Ring(kind alloc.Kind) *Ring {
	for i := range q.Rings {
		if q.Rings[i].Kind == kind {
			return &q.Rings[i]
		}
	}
	return nil
}

// Free releases the buffers, the newest first. After an error it may be called
// again for those that remain; once none do it returns alloc.ErrFreed.
func (q *Queue) Free() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.buffers) == 0 {
		return fmt.Errorf("free queue: %w", alloc.ErrFreed)
	}
	for i, b := range slices.Backward(q.buffers) {
		if err := b.Free(); err != nil {
			return err
		}
		q.buffers = q.buffers[:i]
	}
	return nil
}

// CQ allocates a completion queue of at least that many entries.
func (p Provider) CQ(a *alloc.Allocator, number uint32, entries int) (*Queue, error) {
	s, err := p.sizes(Work{Depth: entries})
	if err != nil {
		return nil, err
	}
	return build(a, alloc.ObjectCQ, number, []Ring{s.cq(entries)})
}

// QP allocates a queue pair, with all its rings in one buffer. A zero recv
// leaves out the RQ.
func (p Provider) QP(a *alloc.Allocator, number uint32, send, recv Work) (*Queue, error) {
	s, err := p.sizes(send)
	if err == nil && recv != (Work{}) {
		err = recv.check()
	}
	if err != nil {
		return nil, err
	}
	rings := slices.DeleteFunc(s.qp(send, recv), func(r Ring) bool { return r.Entries == 0 })
	return build(a, alloc.ObjectQP, number, rings)
}

// SRQ allocates a shared receive queue, and for HNS its index queue. It returns
// errors.ErrUnsupported for Erdma.
func (p Provider) SRQ(a *alloc.Allocator, number uint32, work Work) (*Queue, error) {
	s, err := p.sizes(work)
	if err != nil {
		return nil, err
	}
	if s.srq == nil {
		return nil, fmt.Errorf("%s has no SRQ: %w", s.name, errors.ErrUnsupported)
	}
	return build(a, alloc.ObjectSRQ, number, slices.Collect(slices.Chunk(s.srq(work), 1))...)
}

// RWQ allocates a receive work queue. It returns errors.ErrUnsupported for all
// but MLX5.
func (p Provider) RWQ(a *alloc.Allocator, number uint32, work Work) (*Queue, error) {
	s, err := p.sizes(work)
	if err != nil {
		return nil, err
	}
	if s.rwq == nil {
		return nil, fmt.Errorf("%s has no receive WQ: %w", s.name, errors.ErrUnsupported)
	}
	return build(a, alloc.ObjectWQ, number, []Ring{s.rwq(work)})
}

func (p Provider) sizes(work Work) (*sizes, error) {
	if int(p) >= len(providers) {
		return nil, fmt.Errorf("%w: unknown provider %d", alloc.ErrConfig, p)
	}
	return &providers[p], work.check()
}

func (w Work) check() error {
	if w.Depth < 1 || w.Depth > maxDepth {
		return fmt.Errorf("%w: depth %d is not between 1 and %d", alloc.ErrSize, w.Depth, maxDepth)
	}
	if w.SGE < 0 || w.SGE > maxSGE {
		return fmt.Errorf("%w: %d SGEs is not between 0 and %d", alloc.ErrSize, w.SGE, maxSGE)
	}
	return nil
}

const (
	recordBytes = 8
	wridBytes   = 8
)

var workRings = []alloc.Kind{alloc.SQ, alloc.RQ, alloc.SRQ, alloc.RWQ}

// build allocates a buffer for each group of rings, then what goes with them.
func build(a *alloc.Allocator, object alloc.Object, number uint32, groups ...[]Ring) (*Queue, error) {
	if a == nil {
		return nil, fmt.Errorf("%w: no allocator", alloc.ErrConfig)
	}
	q := new(Queue)
	err := q.fill(a, object, number, groups)
	if err == nil {
		return q, nil
	}
	if len(q.buffers) > 0 {
		err = errors.Join(err, q.Free())
	}
	return nil, err
}

func (q *Queue) fill(a *alloc.Allocator, object alloc.Object, number uint32, groups [][]Ring) error {
	add := func(parts ...alloc.Spec) (*alloc.Buffer, error) {
		for i := range parts {
			parts[i].Object, parts[i].Number = object, number
		}
		b, err := a.Alloc(parts...)
		if err == nil {
			q.buffers = append(q.buffers, b)
		}
		return b, err
	}

	for _, rings := range groups {
		var parts []alloc.Spec
		for _, r := range rings {
			parts = append(parts, alloc.Spec{Kind: r.Kind, Size: r.Entries * r.Stride, Align: r.align})
		}
		b, err := add(parts...)
		if err != nil {
			return err
		}
		for _, r := range rings {
			r.Bytes = b.Part(r.Kind)
			q.Rings = append(q.Rings, r)
		}
	}
	for i := range q.Rings {
		r := &q.Rings[i]
		if !slices.Contains(workRings, r.Kind) {
			continue
		}
		b, err := add(alloc.Spec{Kind: alloc.WRID, Name: r.Kind.String(), Size: r.Entries * wridBytes})
		if err != nil {
			return err
		}
		if r.WRID, err = alloc.Entries[uint64](b.Bytes()); err != nil {
			return err
		}
	}
	b, err := add(alloc.Spec{Kind: alloc.Doorbell, Size: recordBytes})
	if err != nil {
		return err
	}
	q.Doorbell = b.Bytes()
	return nil
}

// pow2 returns the least power of two that is at least n, and zero for zero.
func pow2(n int) int {
	if n == 0 {
		return 0
	}
	return 1 << bits.Len(uint(n-1))
}
