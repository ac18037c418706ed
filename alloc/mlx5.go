package alloc

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Resource tells a custom allocator what a block is for. The values are those
// of MLX5DV_RES_TYPE_*, the resource_type of a parent domain's callbacks.
type Resource uint64

// The resource types. The upper half is RDMA_DRIVER_MLX5.
const (
	ResourceQP Resource = 1<<32 | (iota + 1)
	ResourceRWQ
	ResourceDBR
	ResourceSRQ
	ResourceCQ
)

// Kind returns the kind to ask for when serving the provider's callback. A QP
// holds two rings, so it is a Queue, as is an unknown resource.
func (r Resource) Kind() Kind {
	switch r {
	case ResourceRWQ:
		return RWQ
	case ResourceDBR:
		return Doorbell
	case ResourceSRQ:
		return SRQ
	case ResourceCQ:
		return CQ
	default:
		return Queue
	}
}

var resources = [Queue + 1]Resource{
	CQ: ResourceCQ, SQ: ResourceQP, RQ: ResourceQP, SGE: ResourceQP,
	SRQ: ResourceSRQ, Index: ResourceSRQ, RWQ: ResourceRWQ,
}

// resourceOf returns zero for memory that mlx5 has no resource type for.
func resourceOf(parts []Spec) Resource {
	switch first := &parts[0]; {
	case isRecord(parts):
		return ResourceDBR
	case first.Kind == Queue && first.Object == ObjectQP:
		return ResourceQP
	default:
		return resources[first.Kind]
	}
}

// A CustomAllocator is what a parent domain's alloc and free are to mlx5.
type CustomAllocator interface {
	// Alloc returns at least size bytes at the alignment, or ErrUseDefault to
	// leave this request to the heap.
	Alloc(size, align int, resource Resource) ([]byte, error)
	// Free takes back a slice exactly as Alloc returned it.
	Free(mem []byte, resource Resource)
}

// An ExternAllocator is what MLX5DV_CTX_ATTR_BUF_ALLOCATORS is to mlx5.
type ExternAllocator interface {
	// Alloc returns at least size bytes that start on a page. The size is a
	// multiple of the page. It cannot decline.
	Alloc(size int) ([]byte, error)
	// Free takes back a slice exactly as Alloc returned it.
	Free(mem []byte)
}

// A freeFunc hands a block back to the caller's allocator.
type freeFunc func()

func (free freeFunc) giveBack([]byte, bool) error {
	free()
	return nil
}

func customBlock(c CustomAllocator, resource Resource, p *plan, parts []Spec) (block, error) {
	align := p.align
	if resource == ResourceDBR && parts[0].Align == 0 {
		align = recordAlign
	}
	size := p.size
	if resource != ResourceSRQ { // mlx5 asks for an SRQ's exact size
		size = roundUp(size, align)
	}
	mem, err := c.Alloc(size, align, resource)
	if err != nil {
		return block{}, fmt.Errorf("custom allocator: %w", err)
	}
	return checkBlock(Custom, mem, size, align, func() { c.Free(mem, resource) })
}

func externBlock(e ExternAllocator, size, align int) (block, error) {
	mem, err := e.Alloc(size)
	if err != nil {
		return block{}, fmt.Errorf("extern allocator: %w", err)
	}
	return checkBlock(Extern, mem, size, align, func() { e.Free(mem) })
}

func checkBlock(backing Backing, mem []byte, size, align int, giveBack freeFunc) (block, error) {
	if len(mem) >= size && address(mem)%uintptr(align) == 0 {
		return block{mem: mem[:size], backing: backing, origin: giveBack}, nil
	}
	if mem != nil {
		giveBack()
	}
	return block{}, fmt.Errorf("%w: the %v allocator gave %d bytes at %#x, want %d aligned to %d",
		ErrBlock, backing, len(mem), address(mem), size, align)
}

// The bounds of a contiguous block's size, as powers of two.
const (
	minContigOrder = 12
	maxContigOrder = 23
)

// A choice is the backing of one allocation.
type choice struct {
	backing            Backing
	minOrder, maxOrder int
}

var envPrefixes = map[Resource]string{
	ResourceQP: "MLX_QP", ResourceCQ: "MLX_CQ", ResourceSRQ: "MLX_SRQ", ResourceRWQ: "MLX_RWQ",
}

var envBackings = map[string]Backing{
	"ANON": Heap, "HUGE": Huge, "CONTIG": Contig,
	"PREFER_HUGE": PreferHuge, "PREFER_CONTIG": PreferContig, "ALL": All,
}

// readEnv applies the resource's variables. An empty one counts as unset.
func (c *choice) readEnv(resource Resource) (err error) {
	prefix, ok := envPrefixes[resource]
	if !ok {
		return nil
	}
	if value := os.Getenv(prefix + "_ALLOC_TYPE"); value != "" {
		if c.backing, ok = envBackings[strings.ToUpper(value)]; !ok {
			return fmt.Errorf("%w: %s_ALLOC_TYPE=%q; use ANON, HUGE, CONTIG, PREFER_HUGE, PREFER_CONTIG or ALL",
				ErrConfig, prefix, value)
		}
	}
	if c.maxOrder, err = envOrder(prefix+"_MAX_LOG2_CONTIG_BSIZE", c.maxOrder, maxContigOrder); err != nil {
		return err
	}
	c.minOrder, err = envOrder(prefix+"_MIN_LOG2_CONTIG_BSIZE", c.minOrder, c.maxOrder)
	return err
}

func envOrder(name string, unset, limit int) (int, error) {
	value := os.Getenv(name)
	if value == "" {
		return unset, nil
	}
	order, err := strconv.Atoi(value)
	if err != nil || order < minContigOrder || order > limit {
		return 0, fmt.Errorf("%w: %s=%q; use %d to %d", ErrConfig, name, value, minContigOrder, limit)
	}
	return order, nil
}

// contigCommand is MLX5_MMAP_GET_CONTIGUOUS_PAGES_CMD, in its place in the page offset.
const contigCommand = 1 << 8

// mapContig asks the device for ever smaller blocks until it has some.
func mapContig(device *os.File, r request, c choice) (block, error) {
	if device == nil {
		return block{}, fmt.Errorf("%w: Allocator.Device is not set", ErrNoDevice)
	}
	if r.align > pageSize {
		return block{}, fmt.Errorf("%w: a device aligns to the page, not to %d", ErrAlign, r.align)
	}
	conn, err := device.SyscallConn()
	if err != nil {
		return block{}, fmt.Errorf("%w: %w", ErrNoDevice, err)
	}
	var mem []byte
	closed := conn.Control(func(fd uintptr) {
		for order := min(bits.Len(uint(r.size-1)), c.maxOrder); ; order-- {
			mem, err = mmap(r.size, unix.MAP_SHARED, int(fd), (contigCommand|order)*pageSize)
			if err == nil || errors.Is(err, unix.EINVAL) || order <= c.minOrder {
				return
			}
		}
	})
	if err := errors.Join(closed, err); err != nil {
		return block{}, fmt.Errorf("%w: %s: %w", ErrNoDevice, device.Name(), err)
	}
	return block{mem: mem, backing: Contig}, nil
}
