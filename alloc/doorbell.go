package alloc

import (
	"slices"
	"sync"
)

const (
	// recordStride gives each record a cache line, so that the doorbells of
	// two queues do not contend.
	recordStride = 64
	// recordAlign is what mlx5 asks of a custom allocator for a record.
	recordAlign = 8
)

func isRecord(parts []Spec) bool {
	s := &parts[0]
	return len(parts) == 1 && s.Kind == Doorbell && s.Size <= recordStride && s.Align <= recordStride
}

// doorbellPages packs one Allocator's records into pages. A page is announced
// as one buffer, and freed with its last record.
type doorbellPages struct {
	mu   sync.Mutex
	open []*doorbellPage // those with a free slot
}

type doorbellPage struct {
	pages  *doorbellPages
	buffer *Buffer
	used   []bool
	count  int
}

// take gives b the lowest free slot of a page.
func (d *doorbellPages) take(a *Allocator, b *Buffer) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.open) == 0 {
		buffer, err := newDoorbellPage(a)
		if err != nil {
			return err
		}
		d.open = append(d.open, &doorbellPage{pages: d, buffer: buffer, used: make([]bool, pageSize/recordStride)})
	}
	page := d.open[len(d.open)-1]
	i := slices.Index(page.used, false)
	page.used[i] = true
	if page.count++; page.count == len(page.used) {
		d.open = d.open[:len(d.open)-1]
	}
	b.block = block{mem: page.buffer.mem[i*recordStride:][:recordStride], backing: page.buffer.backing, origin: page}
	clear(b.mem)
	return nil
}

// newDoorbellPage ignores Backing and the variables, as mlx5 does.
func newDoorbellPage(a *Allocator) (_ *Buffer, err error) {
	parts := []Spec{{Kind: Doorbell, Object: ObjectContext, Size: pageSize}}
	b := new(Buffer)
	if err := b.plan.place(parts); err != nil {
		return nil, err
	}
	if a.Extern != nil {
		b.block, err = externBlock(a.Extern, pageSize, pageSize)
	} else {
		b.block, err = heap.take(pageSize, pageSize)
	}
	if err != nil {
		return nil, err
	}
	return b, a.prepare(b, parts)
}

func (p *doorbellPage) giveBack(record []byte, _ bool) error {
	d := p.pages
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.count == 1 {
		if err := p.buffer.Free(); err != nil {
			return err
		}
		d.open = slices.DeleteFunc(d.open, func(other *doorbellPage) bool { return other == p })
		return nil
	}
	if p.count == len(p.used) {
		d.open = append(d.open, p)
	}
	p.used[(address(record)-address(p.buffer.mem))/recordStride] = false
	p.count--
	return nil
}
