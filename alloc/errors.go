package alloc

import "errors"

// Errors of this package wrap one of these and, where the kernel refused, its
// errno too. Test for them with [errors.Is].
var (
	// ErrSize reports a size that is zero, negative or too large.
	ErrSize = errors.New("bad size")
	// ErrAlign reports an alignment that is not a power of two, or is not met.
	ErrAlign = errors.New("bad alignment")
	// ErrSpec reports a bad kind, object, name, entry type or set of parts.
	ErrSpec = errors.New("bad buffer description")
	// ErrConfig reports a bad Allocator field or MLX_* variable.
	ErrConfig = errors.New("bad allocator setting")
	// ErrBlock reports a short or misaligned block from a custom or extern
	// allocator. The block has been handed back.
	ErrBlock = errors.New("unusable block")
	// ErrNoMemory reports that the kernel refused a mapping for lack of memory
	// or address space.
	ErrNoMemory = errors.New("out of memory")
	// ErrNoHugePages reports that too few huge pages are reserved.
	ErrNoHugePages = errors.New("no huge pages; reserve some with sysctl vm.nr_hugepages")
	// ErrNoDevice reports that no device supplies contiguous pages.
	ErrNoDevice = errors.New("no device supplies contiguous pages")
	// ErrMapCount reports that the process has as many mappings as it may.
	ErrMapCount = errors.New("too many mappings; raise sysctl vm.max_map_count")
	// ErrPopulate reports that some pages could not be faulted in.
	ErrPopulate = errors.New("not fully populated")
	// ErrAnnounce reports that the registry that qtrace reads could not be
	// created or grown. An Allocator with Quiet set needs none.
	ErrAnnounce = errors.New("cannot announce to qtrace; set Allocator.Quiet to skip that")
	// ErrFreed reports a second Free or Release.
	ErrFreed = errors.New("already freed")
	// ErrBusy reports that memory cannot be released while it is in use.
	ErrBusy = errors.New("still in use")
	// ErrUseDefault is how a [CustomAllocator] declines a request.
	ErrUseDefault = errors.New("use the default allocator")
)
