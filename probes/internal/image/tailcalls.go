package image

import (
	"encoding/binary"
	"iter"
	"slices"
)

const (
	maxScannedBytes = 256 << 10
	maxJumps        = 1024
)

// TailCalls returns the starts of the other functions that the one at start
// jumps to directly. Those run in its place and leave no frame of it on the
// stack: tail calls, and the parts that the compiler split off as cold. Jumps
// through the PLT are left out. All positions are file offsets.
func (img *Image) TailCalls(start uint64) []uint64 {
	address, ok := img.codeAddress(start)
	if !ok {
		return nil
	}
	self, ok := img.findFDE(address)
	if !ok {
		return nil
	}
	jumps := amd64Jumps
	if img.arm64 {
		jumps = arm64Jumps
	}

	var starts []uint64
	checked := 0
	for distance := range jumps(img.file.bytes(start, min(self.end-address, maxScannedBytes))) {
		target := address + uint64(distance)
		if _, mapped := img.fileOffset(target); !mapped || self.start <= target && target < self.end {
			continue
		}
		if checked++; checked > maxJumps {
			break
		}
		if f, ok := img.findFDE(target); ok && img.entersAt(f, target) {
			if offset, ok := img.fileOffset(f.start); ok {
				starts = append(starts, offset)
			}
		}
	}
	slices.Sort(starts)
	return slices.Compact(starts)
}

// entersAt reports whether other code can jump to the target, which weeds out
// bytes that only look like a jump. A function is entered at its start. A cold
// part is entered anywhere, and shows by starting with a frame already set up.
func (img *Image) entersAt(f fde, target uint64) bool {
	if _, stub := img.plt(target); stub {
		return false
	}
	if target == f.start {
		return true
	}
	first := img.cfiRule(f, f.start)
	return first.base != baseNone && first != img.entryRule()
}

// amd64Jumps yields the targets of what may be jumps, counted from the start of the code.
func amd64Jumps(code []byte) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		local := func(i int) bool {
			target, ok := amd64Jump(code, i)
			return ok && uint64(target) < uint64(len(code))
		}
		for i := 0; i < len(code); i++ {
			// Of two readings that overlap, the one that stays in the function is no accident.
			switch target, ok := amd64Jump(code, i); {
			case !ok:
			case local(i):
				i += 4
			case local(i+1) || local(i+2):
			case !yield(target):
				return
			}
		}
	}
}

// amd64Jump reads code[i] as the last opcode byte of a jump.
func amd64Jump(code []byte, i int) (target int64, ok bool) {
	switch {
	case i+5 <= len(code) && (code[i] == 0xe9 || code[i]&0xf0 == 0x80 && i > 0 && code[i-1] == 0x0f):
		return int64(i+5) + int64(int32(binary.LittleEndian.Uint32(code[i+1:]))), true
	case i+2 == len(code) && code[i] == 0xeb:
		// Two bytes match by chance too often to trust them anywhere but at the end.
		return int64(i+2) + int64(int8(code[i+1])), true
	}
	return 0, false
}

// arm64Jumps yields the targets of the jumps, counted from the start of the code.
func arm64Jumps(code []byte) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for i := 0; i+4 <= len(code); i += 4 {
			var words int32
			switch word := binary.LittleEndian.Uint32(code[i:]); {
			case word&0xfc000000 == 0x14000000: // b
				words = int32(word<<6) >> 6
			case word&0xff000000 == 0x54000000, word&0x7e000000 == 0x34000000: // b.cond, cbz, cbnz
				words = int32(word<<8) >> 13
			case word&0x7e000000 == 0x36000000: // tbz, tbnz
				words = int32(word<<13) >> 18
			default:
				continue
			}
			if !yield(int64(i) + 4*int64(words)) {
				return
			}
		}
	}
}
