package image

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
)

// maxFrames is more than fit in 32 KiB, since a frame takes 16 bytes or more.
const maxFrames = 2304

// Registers are a thread's user registers. LR is arm64's link register.
type Registers struct{ IP, SP, FP, LR uint64 }

// Locator returns the file that is mapped at pc and pc's offset in it, or a
// nil image if that is unknown.
type Locator func(pc uint64) (img *Image, offset uint64)

// rule says how to get from one instruction to its caller. The zero rule ends the walk.
type rule struct {
	base   base
	signed bool  // the return address may carry an authentication code
	offset int32 // from base to the frame address, which is the caller's SP
	ra, fp slot
}

type base uint8

const (
	baseNone   base = iota
	baseSP          // SP + offset
	baseFP          // FP + offset
	baseStored      // *(FP + offset)
	baseChain       // no table covers the code, so FP is taken for a frame pointer
	baseEntry       // a thread starts here, so there is no caller
)

// slot is where the caller's value of a register is kept.
type slot struct {
	place  place
	offset int32
}

type place uint8

const (
	inRegister place = iota
	inFrame          // at the frame address + offset
	atFP
	lost
	undefined // for a return address, the mark of a thread's first frame
)

var chainRule = rule{base: baseChain, offset: 16, ra: slot{inFrame, -8}, fp: slot{inFrame, -16}}

// stackCopy is the top of a stack.
type stackCopy struct {
	address uint64
	data    []byte
	basis   *Basis // notes what is read, unless it is nil
}

// word returns the word at an address, or 0 outside the copy.
func (s stackCopy) word(address uint64) uint64 {
	at := address - s.address
	if s.basis != nil {
		s.basis.Offsets = append(s.basis.Offsets, at)
	}
	if at >= uint64(len(s.data)) || uint64(len(s.data))-at < 8 {
		return 0
	}
	return binary.LittleEndian.Uint64(s.data[at:])
}

// Unwind appends regs.IP and then the return addresses to pcs. stack is a copy
// of the memory from regs.SP up. The walk is cut if it ends before the thread's
// entry: where the copy does, at a signal frame or a switch of stacks, or wherever the
// caller cannot be told. Once it has seen an instruction it allocates nothing for it.
//
// A return address lies after its call, so look up the byte before it.
func Unwind(regs Registers, stack []byte, locate Locator, pcs []uint64) (_ []uint64, cut bool) {
	return unwind(regs, stackCopy{address: regs.SP, data: stack}, locate, pcs)
}

// Basis is all that a walk depends on, beside IP, SP and the code that is mapped.
type Basis struct {
	FP, LR  bool
	Offsets []uint64 // from SP, in order, of the words that it read; they may lie outside the copy
}

// BasisOf returns the basis of the walk that [Unwind] makes.
func BasisOf(regs Registers, stack []byte, locate Locator) (basis Basis) {
	unwind(regs, stackCopy{regs.SP, stack, &basis}, locate, nil)
	slices.Sort(basis.Offsets)
	basis.Offsets = slices.Compact(basis.Offsets)
	return basis
}

// savedFP is where a frame's FP is. Most code uses that register as any other, so it is read only when a rule needs it.
type savedFP struct {
	place   place // inRegister, inFrame or lost
	address uint64
}

func (s stackCopy) framePointer(saved savedFP, regs *Registers) uint64 {
	switch saved.place {
	case inRegister:
		if s.basis != nil {
			s.basis.FP = true
		}
		return regs.FP
	case inFrame:
		return s.word(saved.address)
	}
	return 0
}

func unwind(regs Registers, memory stackCopy, locate Locator, pcs []uint64) (_ []uint64, cut bool) {
	sp, saved := regs.SP, savedFP{}
	arm64 := runtime.GOARCH == "arm64"
	// An arm64 frame record may lie anywhere in its frame, so following one
	// leaves only a lower bound on SP.
	exactSP := true

	pcs = append(pcs, regs.IP)
	img, offset := locate(regs.IP)
	for depth := range maxFrames - 1 {
		r := &chainRule
		if img != nil {
			r, arm64 = img.rule(offset), img.arm64
		}

		var frame, fp uint64
		if r.fp.place == atFP || r.base != baseNone && r.base != baseEntry && (r.base != baseSP || !exactSP) {
			fp = memory.framePointer(saved, &regs)
		}
		assumed := false
		switch {
		case r.base == baseSP && exactSP:
			frame = sp + uint64(r.offset)
		case r.base == baseSP && r.fp.place == inFrame:
			frame, assumed = fp-uint64(r.fp.offset), true
		case r.base == baseFP:
			frame = fp + uint64(r.offset)
		case r.base == baseStored:
			frame = memory.word(fp + uint64(r.offset))
		case r.base == baseChain && fp >= sp && fp%8 == 0:
			frame, assumed = fp+uint64(r.offset), true
		default:
			return pcs, r.base != baseEntry
		}

		var pc uint64
		switch {
		case r.ra.place == inFrame && frame > sp:
			pc = memory.word(frame + uint64(r.ra.offset))
		case r.ra.place == inRegister && frame >= sp && depth == 0:
			pc = regs.LR
			if memory.basis != nil {
				memory.basis.LR = true
			}
		}
		if arm64 && (r.signed || assumed) {
			pc = stripAuthentication(pc, locate)
		}
		if pc == 0 {
			return pcs, true
		}
		img, offset = locate(pc - 1)
		if assumed && (img == nil || !img.followsCall(offset+1)) {
			return pcs, true
		}
		pcs = append(pcs, pc)

		switch at := frame + uint64(r.fp.offset); {
		case r.fp.place == inFrame && at >= sp:
			saved = savedFP{inFrame, at}
		case r.fp.place == inFrame:
			// An x86 epilogue has popped it; compilers do not record that.
		case r.fp.place == atFP:
			saved = savedFP{inFrame, fp}
		case r.fp.place == lost, r.fp.place == undefined:
			saved = savedFP{place: lost}
		}
		sp, exactSP = frame, !arm64 || r.base != baseChain
	}
	return pcs, true
}

// stripAuthentication clears the bits above the address space, whose size is a
// choice of the kernel's configuration.
func stripAuthentication(pc uint64, locate Locator) uint64 {
	for _, bits := range [...]uint{48, 47, 42, 39} {
		address := pc & (1<<bits - 1)
		if img, _ := locate(address - 1); img != nil {
			return address
		}
	}
	return pc & (1<<48 - 1)
}

// followsCall reports whether a call instruction ends at the offset. It tells
// a return address from other pointers, such as those to functions.
func (img *Image) followsCall(offset uint64) bool {
	if _, ok := img.codeAddress(offset - 1); !ok {
		return false
	}
	if img.arm64 {
		const bl, blr = 0x94000000, 0xd63f0000 // blr's mask admits its authenticating forms
		word := img.file.uint(offset-4, 4)
		return word&0xfc000000 == bl || word&0xfefff000 == blr
	}
	var code [7]byte
	if !img.file.read(code[:], offset-uint64(len(code))) {
		return false
	}
	// An indirect call is ff /2, of 2 to 7 bytes.
	for i := range len(code) - 1 {
		if code[i] == 0xff && code[i+1]>>3&7 == 2 {
			return true
		}
	}
	return code[len(code)-5] == 0xe8
}

// recentRule is an entry of a direct-mapped cache. The zero entry is right:
// offset 0 is the ELF header, where any walk ends.
type recentRule struct {
	offset uint64
	rule   rule
}

const recentLog2 = 9

// rule returns the rule at an offset, valid until the next call.
func (img *Image) rule(offset uint64) *rule {
	const golden = 0x9e3779b97f4a7c15
	entry := &img.recent[offset*golden>>(64-recentLog2)]
	if entry.offset != offset {
		*entry = recentRule{offset, img.knownRule(offset)}
	}
	return &entry.rule
}

func (img *Image) knownRule(offset uint64) rule {
	r, ok := img.rules[offset]
	if !ok {
		if len(img.rules) == maxCached {
			clear(img.rules)
		}
		r = img.findRule(offset)
		img.rules[offset] = r
	}
	return r
}

func (img *Image) findRule(offset uint64) rule {
	address, ok := img.codeAddress(offset)
	if !ok {
		return rule{}
	}
	if f, ok := img.findFDE(address); ok {
		return img.cfiRule(f, address)
	}
	if f, ok := img.goTable().find(address); ok {
		return f.rule(address, img.arm64)
	}
	if plt, ok := img.plt(address); ok {
		return img.pltRule(plt, offset)
	}
	// The first instructions of the dynamic loader have no table.
	const entryBytes = 128
	if entry := img.Entry(); entry != 0 && address-entry < entryBytes && img.Interpreter() == "" {
		return rule{base: baseEntry}
	}
	return chainRule
}

// entryRule holds at the first instruction of any function.
func (img *Image) entryRule() rule {
	if img.arm64 {
		return rule{base: baseSP}
	}
	return rule{base: baseSP, offset: 8, ra: slot{inFrame, -8}}
}

// plt returns the section of linker stubs that holds an address.
func (img *Image) plt(address uint64) (section, bool) {
	for _, s := range img.sections() {
		if address-s.Addr < s.Size && (s.name == ".plt" || s.name == ".plt.sec" || s.name == ".plt.got" || s.name == ".iplt") {
			return s, true
		}
	}
	return section{}, false
}

// pltRule covers stubs that have no FDE, as on arm64 and with lld. The stack
// is as the caller left it, except on the way to the lazy resolver, which
// passes through the header of .plt.
func (img *Image) pltRule(plt section, offset uint64) rule {
	// The header starts by pushing: push GOT+8, or stp x16, x30. A static program has none.
	header, push := uint64(16), "\xff\x35"
	if img.arm64 {
		header, push = 32, "\xf0\x7b\xbf\xa9"
	}
	if offset-plt.Off < header && bytes.Contains(img.file.bytes(plt.Off, 8), []byte(push)) {
		return rule{}
	}
	if img.arm64 {
		return img.entryRule()
	}
	code := img.file.bytes(offset, 4)
	// endbr64, jmp *slot, bnd jmp *slot, push $index
	for _, first := range [...]string{"\xf3\x0f\x1e\xfa", "\xff\x25", "\xf2\xff\x25", "\x68"} {
		if bytes.HasPrefix(code, []byte(first)) {
			return img.entryRule()
		}
	}
	return rule{}
}
