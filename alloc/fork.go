package alloc

import (
	"fmt"
	"sync"

	"qtrace/internal/forkcopy"
)

// Fork says what a forked child gets of some memory.
type Fork uint8

const (
	// Inherit makes no call: the child gets the memory.
	Inherit Fork = iota
	// DontFork keeps the memory from the child, with MADV_DONTFORK.
	DontFork
	// DontForkIfNeeded is Inherit if the kernel's RDMA core reports that fork
	// copies pinned pages, and DontFork if it does not or cannot be asked.
	DontForkIfNeeded
)

func (f Fork) check() error {
	if f > DontForkIfNeeded {
		return fmt.Errorf("%w: unknown Fork value %d", ErrConfig, f)
	}
	return nil
}

func (f Fork) applies() bool { return f == DontFork || f == DontForkIfNeeded && !copiesOnFork() }

// A Guard is one reference to the fork protection of some pages.
type Guard struct {
	mu   sync.Mutex
	mem  []byte // nil once released
	held span
}

// Protect keeps the pages of mem from forked children, as ibv_dontfork_range
// does. Guards and buffers may overlap: a page stays protected until the last
// one that touches it is released. The range is widened to whole pages, huge
// ones where it lies in them. If the kernel refuses any part, nothing changes.
//
// The counts are this package's own. Do not protect the same pages with
// madvise or libibverbs as well.
func Protect(mem []byte, fork Fork) (*Guard, error) {
	if err := fork.check(); err != nil {
		return nil, fmt.Errorf("protect: %w", err)
	}
	if len(mem) == 0 {
		return nil, fmt.Errorf("protect: %w: no bytes", ErrSize)
	}
	g := &Guard{mem: mem}
	if fork.applies() {
		g.held = spanOf(mem).round(pageSize)
		if err := tracker.hold(g.held); err != nil {
			return nil, fmt.Errorf("protect: %w", err)
		}
	}
	return g, nil
}

// Release drops the reference. Call it before unmapping the memory: until then
// whatever is mapped at those addresses counts as protected already. A second
// Release is ErrFreed; after any other error the guard still holds.
//
// Linux 7.3 cannot undo the advice on reserved huge pages. They stay out of
// children until they are unmapped.
func (g *Guard) Release() error {
	if g == nil {
		return fmt.Errorf("release: nil guard: %w", ErrFreed)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.mem == nil {
		return fmt.Errorf("release: %w", ErrFreed)
	}
	if !g.held.empty() {
		if err := tracker.release(g.held); err != nil {
			return fmt.Errorf("release: %w", err)
		}
	}
	g.mem = nil
	return nil
}

// copiesOnFork asks the kernel what ibv_is_fork_initialized asks.
var copiesOnFork = sync.OnceValue(func() bool {
	copies, _ := forkcopy.Ask()
	return copies
})
