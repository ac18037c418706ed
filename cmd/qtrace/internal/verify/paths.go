package verify

import (
	"bytes"
	"errors"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
	"qtrace/alloc/dca"
)

// queues lists the rings of a CQ, a QP and an SRQ. Each queue is one buffer.
var queues = [][]alloc.Kind{{alloc.CQ}, {alloc.SQ, alloc.RQ}, {alloc.SRQ}}

// keep has a buffer freed when the variant ends.
func (s *trial) keep(b *alloc.Buffer, err error) (*alloc.Buffer, error) {
	if err == nil {
		s.release = append(s.release, b.Free)
	}
	return b, err
}

func (s *trial) entry() []byte { return bytes.Repeat([]byte{stamp}, s.EntryBytes) }

func (s *trial) makeRings(a *alloc.Allocator, queues [][]alloc.Kind) (rings [][]byte, err error) {
	for _, kinds := range queues {
		var parts []alloc.Spec
		for _, kind := range kinds {
			parts = append(parts, alloc.Spec{Kind: kind, Number: 1, Size: s.bytes()})
		}
		b, err := s.keep(a.Alloc(parts...))
		if err != nil {
			return nil, err
		}
		for _, kind := range kinds {
			rings = append(rings, b.Part(kind))
		}
	}
	return rings, nil
}

// post writes every entry of the rings once, a ring at a time in turn. With
// forked set, a child reads from the first ring before that.
func (s *trial) post(a *alloc.Allocator, forked bool) error {
	var rings [][]byte
	err := s.allocate(func() (err error) {
		rings, err = s.makeRings(a, queues)
		return err
	})
	if err == nil {
		s.Pages, s.PageBytes, err = pagesOf(rings)
	}
	if err == nil && forked {
		err = s.fork(&rings[0][0])
	}
	if err != nil {
		return err
	}
	return s.fill(rings)
}

func (s *trial) fill(rings [][]byte) error {
	entry := s.entry()
	return s.lap(len(rings)*s.Depth, func(i int) error {
		copy(rings[i%len(rings)][i/len(rings)*len(entry):], entry)
		return nil
	})
}

func postTo(a *alloc.Allocator) func(*trial) error {
	return func(s *trial) error { return s.post(a, false) }
}

func forkThenPost(fork alloc.Fork) func(*trial) error {
	return func(s *trial) error { return s.post(&alloc.Allocator{Populate: true, Fork: fork}, true) }
}

// spillAlign is the alignment that a provider asked of posix_memalign, or a stand-in
// that is likewise a quarter of the page.
func spillAlign() int { return min(4096, pageSize/4) }

// spill has a child read the heap data that lies just before the CQ.
func spill(fromHeap bool) func(*trial) error {
	return func(s *trial) error {
		a, spec := &alloc.Allocator{Fork: alloc.DontFork}, alloc.Spec{Kind: alloc.CQ, Number: 1, Size: s.bytes()}
		start := 4*pageSize + spillAlign()
		heap, err := mapPages(2*start + spec.Size)
		if err != nil {
			return err
		}
		var cq *alloc.Buffer
		err = s.allocate(func() (err error) {
			if fromHeap {
				cq, err = s.keep(a.Adopt(spec, heap[start:][:spec.Size]))
			} else {
				cq, err = s.keep(a.Alloc(spec))
			}
			return err
		})
		if err == nil {
			s.Pages, s.PageBytes, err = pagesOf([][]byte{cq.Bytes()})
		}
		if err != nil {
			return err
		}
		return s.fork(&heap[start-1])
	}
}

// wrid posts to populated work rings, and notes each request's ID.
// Untouched arrays are what calloc returns from fresh memory.
func wrid(untouched bool) func(*trial) error {
	const idBytes = 8
	array := func(s *trial, name string) (*alloc.Buffer, error) {
		spec := alloc.Spec{Kind: alloc.WRID, Name: name, Size: s.Depth * idBytes}
		if !untouched {
			return s.keep(new(alloc.Allocator).Alloc(spec))
		}
		mem, err := mapPages(spec.Size)
		if err != nil {
			return nil, err
		}
		return s.keep(new(alloc.Allocator).Adopt(spec, mem))
	}
	return func(s *trial) error {
		var rings, arrays [][]byte
		err := s.allocate(func() (err error) {
			if rings, err = s.makeRings(&alloc.Allocator{Populate: true}, queues[1:]); err != nil {
				return err
			}
			for _, name := range []string{"sq", "rq", "srq"} {
				b, err := array(s, name)
				if err != nil {
					return err
				}
				arrays = append(arrays, b.Bytes())
			}
			return nil
		})
		if err == nil {
			s.Pages, s.PageBytes, err = pagesOf(arrays)
		}
		if err != nil {
			return err
		}
		entry := s.entry()
		return s.lap(len(rings)*s.Depth, func(i int) error {
			ring, slot := i%len(rings), i/len(rings)
			copy(rings[ring][slot*len(entry):], entry)
			copy(arrays[ring][slot*idBytes:], entry[:idBytes])
			return nil
		})
	}
}

// A parentDomain is an application's allocator, which hands out fresh mappings.
type parentDomain struct {
	trial   *trial
	decline bool
}

func (p parentDomain) Alloc(size, _ int, _ alloc.Resource) ([]byte, error) {
	if p.decline {
		return nil, alloc.ErrUseDefault
	}
	p.trial.Lent++
	return mapPages(size)
}

func (p parentDomain) Free(mem []byte, _ alloc.Resource) {
	if unix.Munmap(mem) == nil {
		p.trial.Returned++
	}
}

func custom(populate, decline bool) func(*trial) error {
	return func(s *trial) error {
		return s.post(&alloc.Allocator{Custom: parentDomain{s, decline}, Populate: populate, Fork: alloc.DontFork}, false)
	}
}

// pooled posts to one DCA QP. A warm pool has its pages before the first post.
func pooled(warm bool, capacity int) func(*trial) error {
	return func(s *trial) error {
		config := dca.Config{Allocator: &alloc.Allocator{Populate: warm}, Unit: pageSize, Capacity: capacity}
		if warm {
			config.Min = s.bytes()
		}
		var pool *dca.Pool
		var qp *dca.QP
		err := s.allocate(func() (err error) {
			if pool, err = dca.NewPool(config); err != nil {
				return err
			}
			s.release = append(s.release, pool.Close)
			if qp, err = pool.NewQP(s.bytes()); err == nil {
				s.release = append(s.release, qp.Close)
			}
			return err
		})
		if err != nil {
			return err
		}
		entry := s.entry()
		err = s.lap(s.Depth, func(i int) error {
			return qp.Post(func(ring *dca.Ring) { copy(ring.At(i*len(entry)), entry) })
		})
		busy := pool.Stats()
		qp.Detach()
		err = errors.Join(err, pool.Reclaim())
		s.Pages, s.PageBytes = uint64(busy.Bytes/pageSize), uint64(pageSize)
		s.SlowPosts, s.IdlePoolBytes = uint64(busy.SlowPosts), uint64(pool.Stats().Bytes)
		return err
	}
}
