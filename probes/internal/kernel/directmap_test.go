package kernel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"qtrace/trace"
)

const gib, tib = 1 << 30, 1 << 40

// memoryLayout is a machine whose direct map is to be found.
type memoryLayout struct {
	name, arch    string
	ram           []trace.Range // the lowest first
	base, devices uint64        // where the direct map begins, and the mappings of registers
	table, page   uint64        // the flags of entries
	noZones       bool
}

func (m memoryLayout) zoneinfo() (text string) {
	for node, zone := range m.ram {
		text += fmt.Sprintf("Node %d, zone   Normal\n  pages free     12\n        spanned  %d\n        present  7\n  start_pfn:           %d\n"+
			"Node %[1]d, zone  Movable\n  pages free     0\n        spanned  0\n", node, zone.Bytes()/PageSize, zone.Start/PageSize)
	}
	return text
}

// search scatters a page table over the RAM, and fills the rest with entries that point anywhere.
func (m memoryLayout) search(t *testing.T, random *rand.Rand, levels uint32) (s mapSearch, reads *int) {
	anyFrame := func() uint64 {
		zone := m.ram[random.IntN(len(m.ram))]
		return zone.Start + random.Uint64N(zone.Bytes())&-PageSize
	}
	s = mapSearch{format: formats[m.arch], pgd: m.base + anyFrame(), address: 0x7f_1234_0000, mark: 0x600d}
	if !m.noZones {
		s.ram = parseZones(m.zoneinfo())
	}
	words, table := map[uint64]uint64{}, s.pgd
	for level := uint32(maxLevels); level > levels; level-- {
		words[entryAddress(table, level, s.address)] = 0
	}
	for level := levels; level > 0; level-- {
		frame, flags := anyFrame(), m.table
		if level == 1 {
			flags = m.page
		}
		words[entryAddress(table, level, s.address)], table = frame|flags, m.base+frame
	}
	words[table] = s.mark

	reads = new(int)
	s.peek = func(address uint64) uint64 {
		if *reads++; address >= m.devices {
			t.Fatalf("%s: %#x was read, which may be a register", m.name, address)
		}
		if word, ok := words[address]; ok || address&-PageSize == s.pgd {
			return word
		}
		if !slices.ContainsFunc(m.ram, func(zone trace.Range) bool { return address-m.base-zone.Start < zone.Bytes() }) {
			return 0
		}
		return []uint64{anyFrame(), random.Uint64() & s.format.frame}[random.IntN(2)] | m.table
	}
	return s, reads
}

func TestFindingTheDirectMap(t *testing.T) {
	const arm64Table, x86Flags, arm64Devices = pteValid | pteTableBit, 0x67, 0xffff_8000_0000_0000
	twoSockets := []trace.Range{{End: 2 * gib}, {Start: 130 * gib, End: 384 * gib}, {Start: 32*tib + 128*gib, End: 32*tib + 384*gib}}
	pc := []trace.Range{{Start: PageSize, End: 3 * gib}, {Start: 4 * gib, End: 513 * gib}}
	random := rand.New(rand.NewPCG(1, 2))
	for _, m := range []memoryLayout{
		{"nodes 32 TiB apart", "arm64", twoSockets, 0xffff_0000_0000_0000, arm64Devices, arm64Table, pageWritten, false},
		{"a map that ends where the registers begin", "arm64", twoSockets, arm64Devices - twoSockets[2].End, arm64Devices, arm64Table, pageWritten, false},
		{"a PC", "amd64", pc, 0xffff_8880_0000_0000, 0xffff_8880_0000_0000 + pc[1].End, x86Flags, x86Flags, false},
		{"encrypted memory", "amd64", pc, 0xffff_8880_0000_0000, 0xffff_8880_0000_0000 + pc[1].End, 1<<47 | x86Flags, 1<<47 | x86Flags, false},
		{"no zoneinfo", "amd64", pc, 0xffff_8880_0000_0000, 0xffff_c900_0000_0000, x86Flags, x86Flags, true},
	} {
		for range 30 {
			levels := 3 + random.Uint32N(2)
			s, reads := m.search(t, random, levels)
			base, found := s.run()
			if got := base + m.table&s.format.frame; got != m.base || found != levels || *reads > 10_000 {
				t.Fatalf("%s: found %#x and %d levels in %d reads, want %#x and %d", m.name, got, found, *reads, m.base, levels)
			}
			if m.arch == "arm64" {
				s, _ = m.search(t, random, levels)
				s.mark++
				if _, found := s.run(); found != 0 {
					t.Fatalf("%s: found a page that is not there", m.name)
				}
			}
		}
	}
}
