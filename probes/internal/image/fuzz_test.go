package image

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"unicode"
)

// exercise asks everything of an image, and checks what must hold of any file.
func exercise(t *testing.T, img *Image, offset uint64) {
	img.BuildID()
	img.Interpreter()
	name, start, ok := img.Function(offset)
	if ok && start > offset || strings.ContainsFunc(name, unicode.IsControl) || len(name) > 3<<maxShownLog2 {
		t.Errorf("Function(%#x) = %q, %#x", offset, name, start)
	}
	if line := img.Line(offset); strings.ContainsFunc(line.File, unicode.IsControl) || len(line.File) > 3<<maxShownLog2 || line.Number < 0 {
		t.Errorf("Line(%#x) = %v", offset, line)
	}
	img.DebugPaths("/bin/program")
	if targets := img.TailCalls(start); len(targets) > maxJumps {
		t.Errorf("%d tail calls", len(targets))
	}
	stack := bytes.Repeat(binary.LittleEndian.AppendUint64(nil, offset+1), 64)
	walk(t, img, Registers{IP: offset, SP: 1 << 20, FP: 1<<20 + 16, LR: offset}, stack)
}

func walk(t *testing.T, img *Image, regs Registers, stack []byte) {
	pcs, _ := Unwind(regs, stack, func(pc uint64) (*Image, uint64) {
		if pc >= img.file.size {
			return nil, 0
		}
		return img, pc
	}, nil)
	if len(pcs) > maxFrames || pcs[0] != regs.IP {
		t.Errorf("the walk from %#x gives %#x", regs.IP, pcs)
	}
}

var fuzzed = []program{{amd64, "gcc", "-O2"}, {amd64, "g++", "-O2"}, {amd64, "clang-16", "-O2"}, {arm64, "clang-16", "-O2"}, {amd64, "gcc", "-O2 -g"}, {amd64, "clang-16", "-O2 -g"}, {amd64, "gcc", "-O2 -static"}, {amd64, "go", ""}, {arm64, "go", ""}}

// FuzzDamage writes over the bytes that a look-up in a real file depends on.
// Blind mutation of a file would hardly ever hit those.
func FuzzDamage(f *testing.F) {
	type sample struct {
		data    []byte
		subject uint64
		tables  []uint64
	}
	var samples []sample
	for i, p := range fuzzed {
		full, _ := p.build(f)
		img := open(f, full)
		s := sample{data: img.file.bytes(0, img.file.size), tables: []uint64{0, img.header.Phoff, img.header.Shoff}}
		if p.compiler == "go" {
			s.subject = symbolOffset(f, full, "main.subject")
			address, _ := img.codeAddress(s.subject)
			function, _ := img.goTable().find(address)
			s.tables = append(s.tables, function.record, img.goTable().values+img.file.uint(function.record+goFuncPCSP, 4))
		} else {
			s.subject = symbolOffset(f, full, "subject")
		}
		for _, name := range append(dwarfSections[:], ".eh_frame_hdr", ".eh_frame", ".symtab", ".dynsym", ".strtab", ".note.gnu.build-id", ".gopclntab", ".go.module", ".plt") {
			if section, ok := img.section(name); ok {
				s.tables = append(s.tables, section.Off)
			}
		}
		samples = append(samples, s)
		for table := range s.tables {
			f.Add(uint8(i), uint8(table), uint16(8), []byte("\xff\xff\xff\xff\xff\xff\xff\x7f"), int16(20))
		}
	}
	f.Fuzz(func(t *testing.T, which, table uint8, skip uint16, damage []byte, from int16) {
		s := samples[int(which)%len(samples)]
		area := s.data[min(s.tables[int(table)%len(s.tables)]+uint64(skip%2048), uint64(len(s.data))):]
		defer copy(area, slices.Clone(area[:min(len(damage), len(area))]))
		copy(area, damage)
		if img, err := parse(&source{reader: bytes.NewReader(s.data), size: uint64(len(s.data))}); err == nil {
			exercise(t, img, s.subject+uint64(from))
		}
	})
}

func FuzzFile(f *testing.F) {
	for _, a := range []arch{amd64, arm64} {
		p := program{a, "clang-16", "-O2"}
		full, _ := p.build(f)
		f.Add(strippedBytes(f, p), symbolOffset(f, full, "subject"))
	}
	f.Fuzz(func(t *testing.T, data []byte, offset uint64) {
		if img, err := parse(&source{reader: bytes.NewReader(data), size: uint64(len(data))}); err == nil {
			exercise(t, img, offset)
		}
	})
}

func FuzzFrameInstructions(f *testing.F) {
	f.Add([]byte{cfaDefine, amd64SP, 8, cfaOffset | 16, 1}, []byte{cfaAdvance | 1, cfaRememberState, cfaDefineOffset, 16, cfaRestoreState}, uint16(1), false)
	f.Add([]byte{cfaDefine, arm64SP, 0}, []byte{cfaNegateRAState, cfaDefineExpression, 3, opRegister + amd64FP, 0x78, opDeref}, uint16(0), true)
	f.Fuzz(func(t *testing.T, common, own []byte, at uint16, arm64 bool) {
		entry := fde{cie: cie{codeFactor: 1, dataFactor: -8, returnRegister: 16, program: common}, end: 1 << 16, program: own}
		if r := (&Image{arm64: arm64}).cfiRule(entry, uint64(at)); r.base == baseChain {
			t.Errorf("a table gives the rule for code that has none: %+v", r)
		}
	})
}

func FuzzStack(f *testing.F) {
	var images []*Image
	for i, p := range fuzzed {
		full, _ := p.build(f)
		images = append(images, open(f, full))
		entry := offsetIn(f, openELF(f, full), images[i].Entry())
		f.Add(uint8(i), entry+200, uint64(1<<20), uint64(1<<20+8), bytes.Repeat(binary.LittleEndian.AppendUint64(nil, entry+300), 16))
	}
	f.Fuzz(func(t *testing.T, which uint8, ip, sp, fp uint64, stack []byte) {
		walk(t, images[int(which)%len(images)], Registers{IP: ip, SP: sp, FP: fp, LR: ip + 4}, stack)
	})
}

func FuzzDemangle(f *testing.F) {
	f.Add("_ZN3net4RingIlE4postERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE")
	f.Add("_ZNSt17_Function_handlerIFiRN3net5QueueEEZ7subjectEUlS2_E_E9_M_invokeERKSt9_Any_dataS2_")
	f.Add("_RNvMs_NtCs1234_4rdma5queueINtB4_4RingpE4post")
	f.Add("_Z1fI" + strings.Repeat("P", maxNameBytes-8) + "iEv")
	f.Fuzz(func(t *testing.T, name string) {
		name = name[:min(len(name), maxNameBytes)]
		if got := printable(demangled(name)); len(got) > 3*maxNameBytes || strings.ContainsFunc(got, unicode.IsControl) {
			t.Errorf("%q becomes %q", name, got)
		}
	})
}
