package kernel

import (
	"encoding/binary"
	"iter"
	"unsafe"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"qtrace/trace"
)

// MarkPinned has the page-table entries of a range sent as those of a new pin
// are. It reports false for a range that is too large for that.
func (k *Kernel) MarkPinned(task Task, r trace.Range) bool {
	return k.command(CommandMarkPinned, uint64(task), r.Start, r.Bytes()) == OutcomeDone
}

// SendFrames has the entries of a range sent as [Frames], as far as it is near a pin.
func (k *Kernel) SendFrames(task Task, r trace.Range) {
	k.command(CommandSendFrames, uint64(task), r.Start, r.Bytes())
}

// PinComparison is how the pages of a umem compare with those at its addresses.
type PinComparison struct {
	Pages    trace.Range
	Replaced []trace.Range // where other pages are mapped
	// Frames has the physical address of each pinned page. It is nil for a large umem.
	Frames []uint64
}

// ComparePin takes the address of a struct ib_umem, and [TaskFacts.Pgd]. It
// returns nil if the umem cannot be read, or was released meanwhile.
func (k *Kernel) ComparePin(umem, pgd uint64) *PinComparison {
	const maxFrames = 65536 // MAX_COPIED_PIN_PAGES
	list, address := k.follow(umem, k.core.UmemList), k.follow(umem, k.core.UmemAddress)
	result := &PinComparison{Pages: trace.Range{Start: address, End: address + k.follow(umem, k.core.UmemLength)}.Pages(PageSize)}
	table, at := k.PageTable(pgd), result.Pages.Start
	for frame, bytes := range k.scatterList(list) {
		segment := trace.Range{Start: at, End: at + bytes}.Intersect(result.Pages)
		table.Walk(segment, func(part trace.Range, entry Entry, _ bool) {
			if page := entry.Page(); page != 0 && page != frame+part.Start-at {
				result.addReplaced(part)
			}
		})
		for offset := uint64(0); offset < segment.Bytes() && result.Pages.Bytes()/PageSize <= maxFrames; offset += PageSize {
			result.Frames = append(result.Frames, frame+offset)
		}
		if at += bytes; at >= result.Pages.End {
			break
		}
	}
	// Releasing a umem clears the pointer to its list.
	if at != result.Pages.End || result.Pages.Empty() || k.follow(umem, k.core.UmemList) != list {
		return nil
	}
	return result
}

// addReplaced leaves out what would make the list too long. One page is enough to make a pin stale.
func (c *PinComparison) addReplaced(r trace.Range) {
	const maxRanges = 1024
	if last := len(c.Replaced) - 1; last >= 0 && c.Replaced[last].End == r.Start {
		c.Replaced[last].End = r.End
	} else if len(c.Replaced) < maxRanges {
		c.Replaced = append(c.Replaced, r)
	}
}

// scatterList yields the physical address and the length of each segment. It
// ends early at one that is not whole pages, as a umem's all are.
func (k *Kernel) scatterList(address uint64) iter.Seq2[uint64, uint64] {
	// A struct scatterlist starts with page_link, offset and length. The first has these flags.
	const chain, last = 1, 2
	return func(yield func(uint64, uint64) bool) {
		array := k.findPageArray()
		var entries []byte
		for chained := false; array.entryBytes != 0; {
			if uint64(len(entries)) < array.entryBytes {
				// The next page may not be there, unless an entry reaches into it.
				entries = append(entries[:0], k.peek(address, max(4096-address%4096, array.entryBytes))...)
			}
			if len(entries) == 0 {
				return
			}
			link, offset, length := binary.LittleEndian.Uint64(entries), binary.LittleEndian.Uint32(entries[8:]), uint64(binary.LittleEndian.Uint32(entries[12:]))
			if link&chain != 0 && !chained {
				address, entries, chained = link&^(chain|last), nil, true
				continue
			}
			if link&chain != 0 || offset != 0 || length == 0 || length%PageSize != 0 || !yield(array.frameOf(link&^last), length) || link&last != 0 {
				return
			}
			address, entries, chained = address+array.entryBytes, entries[array.entryBytes:], false
		}
	}
}

// pageArray relates a struct page to its frame. The structs form one array, by frame number.
type pageArray struct {
	page, frame uint64 // of any one page
	pageBytes   uint64 // the size of a struct page
	entryBytes  uint64 // the size of a struct scatterlist; 0 if the array was not found
}

func (a *pageArray) frameOf(page uint64) uint64 {
	return a.frame + uint64(int64(page-a.page)/int64(a.pageBytes))*PageSize
}

// findPageArray makes a file of one page. The page cache has its struct page, and the page table its frame.
func (k *Kernel) findPageArray() *pageArray {
	if k.pageArray != nil {
		return k.pageArray
	}
	k.pageArray = &pageArray{}
	fd, err := unix.MemfdCreate("qtrace", unix.MFD_CLOEXEC)
	if err != nil {
		return k.pageArray
	}
	defer func() { _ = unix.Close(fd) }()
	if _, err := unix.Write(fd, []byte{1}); err != nil {
		return k.pageArray
	}
	memory, err := unix.Mmap(fd, 0, int(PageSize), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return k.pageArray
	}
	defer func() { _ = unix.Munmap(memory) }()

	firstPage := func() uint64 {
		k.command(CommandFirstPage, uint64(fd), 0, 0)
		return k.shared.Word
	}
	found := pageArray{page: firstPage(), pageBytes: k.sizeOf("page"), entryBytes: k.sizeOf("scatterlist")}
	k.command(CommandSelf, 0, 0, 0)
	address := uint64(uintptr(unsafe.Pointer(&memory[0])))
	k.PageTable(k.shared.Task.Pgd).Walk(trace.Range{Start: address, End: address + PageSize}, func(_ trace.Range, entry Entry, _ bool) {
		found.frame = entry.Page()
	})
	// The low bits mark a node of the page cache. And the page may have been moved meanwhile.
	if found.page != 0 && found.page&3 == 0 && found.page == firstPage() && found.frame != 0 && found.pageBytes != 0 {
		*k.pageArray = found
	}
	return k.pageArray
}

// sizeOf returns the size of one of the kernel's structs, or 0.
func (k *Kernel) sizeOf(name string) uint64 {
	types, err := k.Types.Kernel()
	var s *btf.Struct
	if err != nil || types.TypeByName(name, &s) != nil {
		return 0
	}
	return uint64(s.Size)
}
