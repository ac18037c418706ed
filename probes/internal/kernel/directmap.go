package kernel

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/trace"
)

// calibrate finds the number of levels, and where the kernel maps physical memory.
func (k *Kernel) calibrate(pgd uint64) {
	page, err := unix.Mmap(-1, 0, int(PageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		return
	}
	defer func() { _ = unix.Munmap(page) }()
	zones, _ := os.ReadFile("/proc/zoneinfo") // the search can do without
	search := mapSearch{
		format: format, peek: func(address uint64) uint64 { return k.peekNumber(address, 8) }, ram: parseZones(string(zones)),
		pgd: pgd, address: uint64(uintptr(unsafe.Pointer(&page[0]))), mark: rand.Uint64() | 1,
	}
	binary.LittleEndian.PutUint64(page, search.mark)
	if base, levels := search.run(); levels != 0 {
		k.shared.Paging = bpfPaging{
			DirectMap: base, FrameMask: format.frame, TableMask: format.table.mask, TableBits: format.table.bits,
			Special: format.special.bits, Levels: levels,
		}
	}
}

// parseZones returns the physical addresses that the zones of /proc/zoneinfo span, the highest first.
func parseZones(text string) (ram []trace.Range) {
	var spanned uint64
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch number, _ := strconv.ParseUint(strings.TrimSpace(value), 10, 64); name {
		case "spanned":
			spanned = number
		case "start_pfn:":
			ram = append(ram, trace.Range{Start: number * PageSize, End: (number + spanned) * PageSize})
		}
	}
	slices.SortFunc(ram, func(a, b trace.Range) int { return cmp.Compare(b.End, a.End) })
	return ram
}

// mapSearch looks for the direct map. Few kernels name the symbol that holds its address, so it
// looks for the one that leads from this process's page table to a page of known contents.
//
// The top table is in that map, and in RAM. Each place in RAM where it could be gives one guess,
// so the holes between memory nodes cost nothing. The highest place comes first. Every wrong guess
// is then too low, and cannot reach the devices' registers, which are mapped above the direct map.
type mapSearch struct {
	format entryFormat
	peek   func(address uint64) uint64 // 0 if it cannot be read
	ram    []trace.Range               // the highest first

	pgd           uint64
	address, mark uint64 // a page of this process, and its first word
}

// run returns no levels if it finds nothing.
func (s mapSearch) run() (base uint64, levels uint32) {
	type root struct {
		levels uint32
		entry  Entry
	}
	var roots []root
	var highest uint64
	for levels := uint32(2); levels <= maxLevels; levels++ {
		if s.address>>(levelShift(levels)+indexBits) != 0 {
			continue
		}
		if entry := Entry(s.peek(entryAddress(s.pgd, levels, s.address))); s.format.table.matches(entry) {
			roots, highest = append(roots, root{levels, entry}), max(highest, s.frame(entry))
		}
	}
	if s.ram == nil {
		const near = 2 << 40
		s.ram = []trace.Range{{Start: highest - min(highest, near), End: highest + near}}
	}

	// AMD's memory encryption sets a bit above RAM in every frame. It is taken for a part of the address.
	encrypted := highest & -(1 << bits.Len64(s.ram[0].End-1))
	for i, zone := range s.ram {
		s.ram[i] = trace.Range{Start: encrypted + zone.Start, End: encrypted + zone.End}
	}

	step := s.format.alignment
	for _, zone := range s.ram {
		for at := (zone.End-1)&-step | s.pgd%step; int64(at) >= int64(zone.Start); at -= step {
			for _, root := range roots {
				if at < zone.End && s.leadsToMark(root.entry, root.levels, s.pgd-at) {
					return s.pgd - at, root.levels
				}
			}
		}
	}
	return 0, 0
}

func (s mapSearch) frame(entry Entry) uint64 { return uint64(entry) & s.format.frame }

func (s mapSearch) leadsToMark(entry Entry, levels uint32, base uint64) bool {
	// With a wrong guess an entry is any word of memory.
	readable := func(entry Entry) bool {
		frame := s.frame(entry)
		return base+frame < s.ceiling() && slices.ContainsFunc(s.ram, func(zone trace.Range) bool { return zone.Start <= frame && frame < zone.End })
	}
	for level := levels - 1; level > 0; level-- {
		if !s.format.table.matches(entry) || !readable(entry) {
			return false
		}
		entry = Entry(s.peek(entryAddress(base+s.frame(entry), level, s.address)))
	}
	return s.format.state(entry) == PageWritable && readable(entry) && s.peek(base+s.frame(entry)) == s.mark
}

// ceiling bounds a search that has gone past the right guess, as with a format of entries that is not known here.
func (s mapSearch) ceiling() uint64 {
	if !s.format.mapsLowerHalf {
		return 1<<64 - 1
	}
	// With 52 bits of address, the map still ends where it would with 48.
	addressBits := min(64-bits.LeadingZeros64(^s.pgd), 48)
	return -(1 << (addressBits - 1))
}
