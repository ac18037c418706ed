package alloc

import (
	"errors"
	"fmt"
	"os"
	"sync"
)

// An Allocator makes buffers. The zero value gives each its own lazy mapping.
// Do not change or copy an Allocator after its first use.
//
// As in the mlx5 provider, the first of these that applies supplies the
// memory: Custom, Extern, the variables of Env, Backing.
type Allocator struct {
	// Backing says where memory comes from.
	Backing Backing
	// Populate faults every page in, writable, before Alloc returns.
	Populate bool
	// Fork says whether a forked child gets the memory.
	Fork Fork
	// Quiet leaves buffers unannounced, so that qtrace cannot name them.
	Quiet bool

	// Custom supplies CQ, QP, SRQ and RWQ rings and doorbell records. Its
	// memory is never cleared, and Fork does not apply to it.
	Custom CustomAllocator
	// Extern supplies whatever Custom is not asked for.
	Extern ExternAllocator
	// Env makes each allocation read MLX_QP_ALLOC_TYPE, MLX_CQ_ALLOC_TYPE,
	// MLX_SRQ_ALLOC_TYPE or MLX_RWQ_ALLOC_TYPE, and the matching
	// MLX_*_{MIN,MAX}_LOG2_CONTIG_BSIZE. A bad value is ErrConfig.
	Env bool
	// Device is the open uverbs file that supplies Contig memory.
	Device *os.File

	hugeOnce  sync.Once
	huge      *arena
	hugeErr   error
	doorbells doorbellPages
}

// Alloc returns one buffer that holds up to four parts of different kinds, in
// order, each named to qtrace on its own. The memory is zero unless Custom
// supplied it, and has its pages to itself unless it is custom memory or a
// doorbell record: a lone Doorbell of at most 64 bytes.
func (a *Allocator) Alloc(parts ...Spec) (*Buffer, error) {
	b := new(Buffer)
	err := b.plan.place(parts)
	if err == nil {
		err = a.check()
	}
	if err == nil {
		err = a.fill(b, parts)
	}
	if err != nil {
		return nil, describe("alloc", parts, err)
	}
	return b, nil
}

// Adopt makes a buffer of memory that the caller owns: it applies Populate and
// Fork and names the memory to qtrace, but never clears or releases it. The
// spec's Size and Align are ignored. Fork covers whole pages, and with them
// anything else that shares the first and the last.
func (a *Allocator) Adopt(spec Spec, mem []byte) (*Buffer, error) {
	spec.Size, spec.Align = len(mem), 0
	parts := []Spec{spec}
	b := &Buffer{block: block{mem: mem, backing: Adopted}}
	err := b.plan.place(parts)
	if err == nil {
		err = a.check()
	}
	if err == nil {
		err = a.prepare(b, parts)
	}
	if err != nil {
		return nil, describe("adopt", parts, err)
	}
	return b, nil
}

func describe(verb string, parts []Spec, err error) error {
	if len(parts) == 0 {
		return fmt.Errorf("%s: %w", verb, err)
	}
	return fmt.Errorf("%s %v: %w", verb, parts[0].Kind, err)
}

func (a *Allocator) check() error {
	if a.Backing > All {
		return fmt.Errorf("%w: backing %v cannot be asked for", ErrConfig, a.Backing)
	}
	return a.Fork.check()
}

// fill finds memory for b and makes it ready.
func (a *Allocator) fill(b *Buffer, parts []Spec) (err error) {
	resource := resourceOf(parts)
	declined := false
	if a.Custom != nil && resource != 0 {
		b.block, err = customBlock(a.Custom, resource, &b.plan, parts)
		if declined = errors.Is(err, ErrUseDefault); !declined {
			if err != nil {
				return err
			}
			return a.prepare(b, parts)
		}
	}

	size, align := roundUp(b.plan.size, pageSize), max(b.plan.align, pageSize)
	switch {
	case isRecord(parts):
		return a.doorbells.take(a, b)
	case declined:
		// mlx5 then uses its heap, and ignores the extern allocator and the variables.
		b.block, err = heap.take(size, align)
	case a.Extern != nil:
		b.block, err = externBlock(a.Extern, size, align)
	default:
		b.block, err = a.take(request{size, align, resource, a.populates(b)})
	}
	if err != nil {
		return err
	}
	return a.prepare(b, parts)
}

func (a *Allocator) populates(b *Buffer) bool {
	return a.Populate || b.backing != Adopted && b.plan.find(WRID) != nil
}

// fillingBytes is the size from which clearing by hand would use up much of the
// tracer's budget for faults on memory that has no name yet.
const fillingBytes = 1 << 20

// prepare protects, clears, populates and announces b's block, or undoes it all.
func (a *Allocator) prepare(b *Buffer, parts []Spec) (err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, b.release(false))
		}
	}()
	if b.backing != Custom && a.Fork.applies() {
		pages := spanOf(b.mem).round(b.pageSize())
		if err := tracker.hold(pages); err != nil {
			return err
		}
		b.held = pages
	}
	if !a.Quiet {
		if b.slots, err = registry.reserve(len(parts)); err != nil {
			return err
		}
	}

	traits := &backings[b.backing]
	if traits.dirty {
		if len(b.mem) >= fillingBytes {
			b.announce(parts, filling)
		}
		clear(b.mem)
	}
	// Clearing has written every page, and a device maps its own.
	if a.populates(b) && !traits.dirty && b.backing != Contig {
		if err := populate(b.mem, b.prefaulted); err != nil {
			return err
		}
	}
	b.announce(parts, ready)
	return nil
}
