package kernel

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"qtrace/trace"
)

// Region is a mapping, or the hole between two, with what decides whether its pages may be touched.
type Region struct {
	trace.Range
	Mapped, Writable, Shared bool
	Device                   bool
	Userfault                bool
	HugePage                 uint64 // bytes, on hugetlbfs
	// Anonymous memory may get transparent huge pages. The other two are MADV_HUGEPAGE and MADV_NOHUGEPAGE.
	Anonymous, WantsHuge, RefusesHuge bool
}

// Spaces reads address spaces from the kernel's own structs. It takes no lock, so
// it neither delays a process nor waits for one.
type Spaces struct {
	kernel *Kernel
	maple  *VMAs // nil before Linux 6.1
	// KeepsPinnedPages says that a write fault never copies a private page that is pinned, as from Linux 5.19.
	KeepsPinnedPages bool

	// Offsets in struct mm_struct and struct vm_area_struct. One that this kernel lacks is noField.
	lock, tree, task                                     uint64
	start, end, owner, flags, file, ops, userfault, node uint64
	inode, mode, super, blocks                           uint64
	policy, nodes                                        uint64
}

const noField = math.MaxUint64

// Spaces returns nil if the kernel's structs are not as expected.
func (k *Kernel) Spaces() *Spaces {
	offset := func(name, member string) uint64 {
		if at, ok := k.offsetOf(name, member); ok {
			return at
		}
		return noField
	}
	const vma = "vm_area_struct"
	s := &Spaces{
		kernel: k, maple: k.VMAs(0), KeepsPinnedPages: k.hasPageFlag("PG_anon_exclusive"),
		lock: offset("mm_struct", "mmap_lock"), tree: offset("mm_struct", "mm_rb"), task: offset("mm_struct", "owner"),
		start: offset(vma, "vm_start"), end: offset(vma, "vm_end"), owner: offset(vma, "vm_mm"), flags: offset(vma, "vm_flags"),
		file: offset(vma, "vm_file"), ops: offset(vma, "vm_ops"), userfault: offset(vma, "vm_userfaultfd_ctx"), node: offset(vma, "vm_rb"),
		inode: offset("file", "f_inode"), mode: offset("inode", "i_mode"), super: offset("inode", "i_sb"), blocks: offset("super_block", "s_blocksize"),
		policy: offset("task_struct", "mempolicy"), nodes: offset("mempolicy", "nodes"),
	}
	needed := []uint64{s.lock, s.start, s.end, s.owner, s.flags, s.file, s.ops, s.userfault, s.inode, s.mode, s.super, s.blocks}
	if slices.Contains(needed, noField) || offset("rw_semaphore", "count") != 0 || s.maple == nil && (s.tree == noField || s.node == noField) {
		return nil
	}
	if offset("vm_userfaultfd_ctx", "ctx") == noField { // it is built without userfaultfd
		s.userfault = noField
	}
	return s
}

func (k *Kernel) hasPageFlag(name string) bool {
	types, err := k.Types.Kernel()
	var flags *btf.Enum
	return err == nil && types.TypeByName("pageflags", &flags) == nil &&
		slices.ContainsFunc(flags.Values, func(value btf.EnumValue) bool { return value.Name == name })
}

// word reads a field, which is 0 if the pointer is nil or the kernel lacks the field.
func (s *Spaces) word(pointer, offset uint64) uint64 {
	if pointer == 0 || offset == noField {
		return 0
	}
	return s.kernel.peekNumber(pointer+offset, 8)
}

// Locked reports whether a reader of the address space would have to wait for its mmap lock. It takes [TaskFacts.Mm].
func (s *Spaces) Locked(mm uint64) bool {
	const writerLocked, waiters = 1, 2 // RWSEM_WRITER_LOCKED and RWSEM_FLAG_WAITERS
	return s.word(mm, s.lock)&(writerLocked|waiters) != 0
}

// Region returns what is at an address. It reports false if the mappings are locked or changing.
func (s *Spaces) Region(mm, address uint64) (Region, bool) {
	first, ok := s.readRegion(mm, address)
	if !ok || s.Locked(mm) {
		return Region{}, false
	}
	second, ok := s.readRegion(mm, address)
	return first, ok && first == second
}

func (s *Spaces) readRegion(mm, address uint64) (Region, bool) {
	// From linux/mm.h.
	const (
		write, mayShare, pfnMap, io, dontExpand = 0x2, 0x80, 0x400, 0x4000, 0x40000
		hugetlb, mixedMap, hugePage, noHugePage = 0x400000, 0x10000000, 0x20000000, 0x40000000
	)
	vma, holeEnd, ok := s.lookUp(mm, address)
	if !ok || vma == 0 {
		return Region{Range: trace.Range{Start: address, End: holeEnd}}, ok && holeEnd > address
	}
	size := max(s.start, s.end, s.owner, s.flags, s.file, s.ops) + 8
	fields := slices.Clone(s.kernel.peek(vma, size))
	field := func(offset uint64) uint64 { return binary.LittleEndian.Uint64(fields[offset:]) }
	if len(fields) == 0 || field(s.owner) != mm || address < field(s.start) || address >= field(s.end) {
		return Region{}, false
	}
	flags, inode := field(s.flags), s.word(field(s.file), s.inode)
	r := Region{
		Range: trace.Range{Start: field(s.start), End: field(s.end)}, Mapped: true,
		Writable: flags&write != 0, Shared: flags&mayShare != 0, Userfault: s.word(vma, s.userfault) != 0,
		Anonymous: field(s.ops) == 0, WantsHuge: flags&hugePage != 0, RefusesHuge: flags&noHugePage != 0,
	}
	if flags&hugetlb != 0 {
		r.HugePage = s.word(s.word(inode, s.super), s.blocks)
		return r, r.HugePage != 0
	}
	// A private mapping of /dev/zero is anonymous memory.
	r.Device = flags&(pfnMap|io|dontExpand|mixedMap) != 0 || !r.Anonymous && s.word(inode, s.mode)&unix.S_IFMT != unix.S_IFREG
	return r, true
}

// lookUp returns the struct vm_area_struct at an address, or 0 and the end of the hole.
func (s *Spaces) lookUp(mm, address uint64) (vma, holeEnd uint64, ok bool) {
	if s.maple != nil {
		s.maple.mm = mm
		clear(s.maple.nodes)
		vma, last, ok := s.maple.lookUp(address)
		return vma, last + 1, ok
	}
	const maxHeight, right, left = 64, 8, 16 // in struct rb_node
	holeEnd = math.MaxUint64
	node := s.word(mm, s.tree)
	for range maxHeight {
		if node == 0 {
			return 0, holeEnd, true
		}
		switch start := s.word(node-s.node, s.start); {
		case address < start:
			node, holeEnd = s.word(node, left), start
		case address >= s.word(node-s.node, s.end):
			node = s.word(node, right)
		default:
			return node - s.node, 0, true
		}
	}
	return 0, 0, false
}

// PolicyNodes returns the first 64 NUMA nodes of the process's memory policy, or 0 if it has none or that is unknown.
func (s *Spaces) PolicyNodes(mm uint64) uint64 {
	return s.word(s.word(s.word(mm, s.task), s.policy), s.nodes)
}

// Read copies a process's resident memory through the direct map, and leaves zeros for the rest. It takes [TaskFacts.Pgd].
func (s *Spaces) Read(pgd, address uint64, buffer []byte) {
	const mostAtOnce = 4096
	clear(buffer)
	wanted := trace.Range{Start: address, End: address + uint64(len(buffer))}
	s.kernel.PageTable(pgd).Walk(wanted.Pages(PageSize), func(part trace.Range, entry Entry, _ bool) {
		if entry.Page() == 0 || format.special.matches(entry) { // reading a device's registers can have an effect
			return
		}
		for r := part.Intersect(wanted); !r.Empty(); r.Start += mostAtOnce {
			copy(buffer[r.Start-address:], s.kernel.peek(s.kernel.shared.Paging.DirectMap+entry.Page()+r.Start-part.Start, min(r.Bytes(), mostAtOnce)))
		}
	})
}

// WakeForWarming has forks and announcements wake the reader of the ring, as new queues always do.
func (k *Kernel) WakeForWarming() { k.shared.Warming = true }
