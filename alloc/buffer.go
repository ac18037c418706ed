package alloc

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"
)

// A Buffer is memory from an [Allocator]. It lives until Free; the garbage
// collector never releases it, because a device may still be using it.
type Buffer struct {
	mu sync.Mutex
	block
	plan  plan
	held  span   // what it holds in the tracker; empty if nothing
	slots []slot // one for each part; nil if unannounced
}

// Bytes returns the memory from the first part's start to the last part's end,
// or nil after Free.
func (b *Buffer) Bytes() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.mem == nil {
		return nil
	}
	return b.mem[:b.plan.size:b.plan.size]
}

// Part returns the part of that kind, or nil if there is none or after Free.
func (b *Buffer) Part(kind Kind) []byte {
	mem, p := b.Bytes(), b.plan.find(kind)
	if mem == nil || p == nil || !kind.valid() {
		return nil
	}
	return mem[p.offset : p.offset+p.size : p.offset+p.size]
}

// Backing tells which path made the buffer, and so will free it. It is never
// one of the choices that fall back.
func (b *Buffer) Backing() Backing { return b.backing }

// Free releases the buffer by the path that made it. Destroy the queue or
// registration first, and do not touch the memory afterwards.
//
// A second Free is ErrFreed. After any other error the buffer is as it was and
// Free may be tried again: ErrBusy while a [Guard] covers part of a mapping
// that would be unmapped, and ErrMapCount if the kernel would have to split one.
func (b *Buffer) Free() error {
	if b == nil {
		return fmt.Errorf("free: nil buffer: %w", ErrFreed)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	err := ErrFreed
	if b.mem != nil {
		err = b.release(true)
	}
	if err != nil {
		return fmt.Errorf("free %v: %w", b.plan.kinds[0], err)
	}
	return nil
}

// release undoes prepare. It ends the advice and the announcement first, since
// another thread may be given the same addresses at once.
func (b *Buffer) release(cache bool) error {
	if backings[b.backing].mapped && b.origin == nil {
		return b.unmap()
	}
	if !b.held.empty() {
		if err := tracker.release(b.held); err != nil {
			return err
		}
	}
	if stateOf(b.slots) != free {
		setState(b.slots, free)
		mark(b.slots)
	}
	if b.origin != nil {
		if err := b.origin.giveBack(b.mem, cache); err != nil {
			return err
		}
	}
	b.markFreed()
	return nil
}

// unmap releases a mapping of its own. The munmap ends both the advice and the
// announcement, so neither needs a call.
func (b *Buffer) unmap() error {
	was := stateOf(b.slots)
	setState(b.slots, free)
	if err := tracker.unmap(b.mem, b.held); err != nil {
		setState(b.slots, was)
		return err
	}
	b.markFreed()
	return nil
}

func (b *Buffer) markFreed() {
	registry.recycle(b.slots)
	b.mem, b.slots, b.origin, b.held = nil, nil, nil, span{}
}

// Entries views memory as a ring of as many whole T as fit. T must hold no Go
// pointers, because the garbage collector does not see this memory.
func Entries[T any](mem []byte) ([]T, error) {
	t := reflect.TypeFor[T]()
	size := int(t.Size())
	switch {
	case hasPointers(t):
		return nil, fmt.Errorf("entries: %w: %v holds Go pointers", ErrSpec, t)
	case size == 0 || size > len(mem):
		return nil, fmt.Errorf("entries: %w: %v takes %d bytes, and there are %d", ErrSize, t, size, len(mem))
	case address(mem)%uintptr(t.Align()) != 0:
		return nil, fmt.Errorf("entries: %w: %v needs %d", ErrAlign, t, t.Align())
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&mem[0])), len(mem)/size), nil
}

func hasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return t.Len() > 0 && hasPointers(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if hasPointers(field.Type) {
				return true
			}
		}
		return false
	default:
		return t.Kind() > reflect.Complex128
	}
}
