package trace

import (
	"syscall"

	"qtrace/internal/fields"
)

// Refusal is what was true when a registration or the creation of a queue failed, or
// its thread was killed. That thread's [Control] comes next.
type Refusal struct {
	Header
	Page RefusedPage

	Size    Limit // the attribute of the device that the request is over, if any
	Objects Limit // the cgroup whose rdma.max allows no more objects, if any
	Memory  Limit // the cgroup with the least room under its memory.max, if any; Wanted is its use

	Signal      syscall.Signal // that is ending the process, or 0
	OutOfMemory bool           // the OOM killer has chosen it
}

// RefusedPage is a page that the kernel would not pin, and what was mapped there.
type RefusedPage struct {
	Found   bool // false if no pin failed, or every page looked sound
	Address uint64
	Mapped  Range  // empty in a hole
	Mapping string // as in [Fault.Mapping]

	Readable, Writable, Shared bool
	OfDevice                   bool // a driver supplies it, and it is not ordinary memory
	Marked                     bool // its page-table entry is a marker, as for a guard page or a poisoned one

	// FileSystem is the type, such as "ext4", and "" unless a regular file is mapped. Shared memory is on "tmpfs".
	FileSystem        string
	Offset, FileBytes uint64
}

// Limit is a bound, and what came up against it. The zero value is none.
type Limit struct {
	Name         string // of a cgroup or an attribute
	Most, Wanted uint64
}

// Exists reports whether there is such a bound.
func (l Limit) Exists() bool { return l != Limit{} }

func (e *Refusal) describe(l *fields.List) string {
	l.Address("address", e.Page.Address)
	l.Text("mapping", e.Page.Mapping)
	l.Text("file_system", e.Page.FileSystem)
	l.Text("device_limit", e.Size.Name)
	l.Text("rdma_cgroup", e.Objects.Name)
	l.Text("memory_cgroup", e.Memory.Name)
	l.Count("memory_max", e.Memory.Most)
	l.Signal(e.Signal)
	l.Flag("out_of_memory", e.OutOfMemory)
	return "refusal"
}

func (e *Refusal) code(c *codec) {
	page := &e.Page
	integers(c, &page.Address, &page.Offset, &page.FileBytes)
	c.span(&page.Mapped)
	c.texts(&page.Mapping, &page.FileSystem)
	c.flags(&page.Found, &page.Readable, &page.Writable, &page.Shared, &page.OfDevice, &page.Marked)
	for _, limit := range []*Limit{&e.Size, &e.Objects, &e.Memory} {
		c.texts(&limit.Name)
		integers(c, &limit.Most, &limit.Wanted)
	}
	integers(c, &e.Signal)
	c.flags(&e.OutOfMemory)
}
