package kernel

import "testing"

// From arch/arm64/include/asm/pgtable-hwdef.h and pgtable-prot.h.
const (
	pteValid    = 1 << 0
	pteTableBit = 1 << 1 // clear in the entry of a huge page
	pteUser     = 1 << 6
	pteRdonly   = 1 << 7
	pteShared   = 3 << 8
	pteAF       = 1 << 10
	pteNG       = 1 << 11
	pteDBM      = 1 << 51 // PTE_WRITE
	ptePXN      = 1 << 53
	pteUXN      = 1 << 54
	pteDirty    = 1 << 55
	pteSpecial  = 1 << 56

	pteProtNone       = 1 << 58 // Linux 5.10 and 6.1
	ptePresentInvalid = pteNG   // in its place in 6.12 and 7.3

	pageDefault  = pteValid | pteTableBit | pteAF | pteShared
	pageReadonly = pageDefault | pteUser | pteRdonly | pteNG | ptePXN | pteUXN
	pageShared   = pageReadonly | pteDBM
	pageNone     = pageDefault&^pteValid | pteRdonly | pteNG | ptePXN | pteUXN
	pageWritten  = pageShared&^pteRdonly | pteDirty
)

func TestPageStatesOfARM64(t *testing.T) {
	const frame = 0x2020_4000_0000
	f := formats["arm64"]
	for _, c := range []struct {
		name            string
		entry           Entry
		want, wantByDBM PageState // the latter where the CPU tracks dirt
	}{
		{"nothing", 0, PageAbsent, PageAbsent},
		{"written", frame | pageWritten, PageWritable, PageWritable},
		{"written and huge", frame | pageWritten&^pteTableBit, PageWritable, PageWritable},
		{"after a fork", frame | pageReadonly | pteDirty, PageReadOnly, PageReadOnly},
		{"the zero page", frame | pageReadonly | pteSpecial, PageZero, PageZero},
		{"clean and shared", frame | pageShared, PageReadOnly, PageWritable},
		{"clean, shared and huge", frame | pageShared&^pteTableBit, PageReadOnly, PageWritable},
		{"hinting in 6.1", frame | pageNone | pteProtNone, PageHinting, PageHinting},
		{"hinting in 6.12", frame | pageNone | ptePresentInvalid, PageHinting, PageHinting},
		{"hinting and huge in 6.1", frame | pageNone&^pteTableBit | pteProtNone, PageHinting, PageHinting},
		{"hinting and huge in 6.12", frame | pageNone&^pteTableBit | ptePresentInvalid, PageHinting, PageHinting},
		// The type is at bit 3 and the offset at bit 8, or at bits 6 and 12.
		{"swapped in 6.1, with the bit of 6.12's hinting", 1<<3 | 8<<8, PageSwapped, PageSwapped},
		{"swapped in 6.12", 2<<6 | 0xfff_ffff<<12, PageSwapped, PageSwapped},
		// The offset is a frame number of up to 40 bits, and then the young and dirty bits.
		{"migrating in 6.1", 30<<3 | (1<<42-1)<<8, PageSwapped, PageSwapped},
		{"migrating in 6.12", 30<<6 | (1<<42-1)<<12, PageSwapped, PageSwapped},
	} {
		if got, byDBM := f.state(c.entry), f.state(f.dirtied(c.entry)); got != c.want || byDBM != c.wantByDBM {
			t.Errorf("%s: %#x has the states %d and %d, want %d and %d", c.name, c.entry, got, byDBM, c.want, c.wantByDBM)
		}
	}
}
