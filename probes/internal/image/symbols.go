package image

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/ianlancetaylor/demangle"
)

const (
	// maxSymbols bounds the entries read from one table, and maxFunctions
	// those kept from all: 24 MiB.
	maxSymbols   = 1 << 23
	maxFunctions = 1 << 20
	// maxAliases bounds the search among symbols that share or overlap an address.
	maxAliases = 16
	// Names are cut to 1 KiB.
	maxShownLog2 = 10
)

// symbol is a function symbol. Its name stays in the file until it is wanted.
type symbol struct {
	address uint64
	nameAt  uint64
	size    uint32
}

type function struct {
	name  string
	start uint64
	ok    bool
}

// Function returns the function that holds the byte at a file offset, and the
// offset of its start. The name is "" where only the unwind table knows the
// function, as in a stripped library. C++ names come demangled, without their
// parameters, and no name holds a control character.
func (img *Image) Function(offset uint64) (name string, start uint64, ok bool) {
	f, cached := img.functions[offset]
	if !cached {
		if len(img.functions) == maxCached {
			clear(img.functions)
		}
		f = img.findFunction(offset)
		img.functions[offset] = f
	}
	return f.name, f.start, f.ok
}

func (img *Image) findFunction(offset uint64) function {
	address, ok := img.codeAddress(offset)
	if !ok {
		return function{}
	}
	found := func(name string, start uint64) function {
		if address-start > offset {
			return function{}
		}
		return function{shown(name), offset - (address - start), true}
	}
	frame, framed := img.findFDE(address)
	if !framed {
		if f, ok := img.goTable().find(address); ok {
			return found(f.name(), f.start)
		}
	}
	name, start := img.anySymbolAt(address, func(s symbol) bool {
		// Assembly often leaves out the size.
		return address-s.address < uint64(s.size) || s.size == 0 && framed && s.address == frame.start
	})
	switch {
	case name != "":
		return found(demangled(name), start)
	case framed:
		return found("", frame.start)
	}
	return function{}
}

// FunctionAt returns the name of the function at a link-time address, or "". It serves a debug
// file by itself, which has no code, and so no offsets.
func (img *Image) FunctionAt(address uint64) string {
	name, _ := img.anySymbolAt(address, func(s symbol) bool { return address-s.address < uint64(s.size) })
	return shown(demangled(name))
}

func shown(name string) string { return printable(name[:min(len(name), 1<<maxShownLog2)]) }

// anySymbolAt is symbolAt for the file itself, then its debug file, then its MiniDebugInfo.
func (img *Image) anySymbolAt(address uint64, covers func(symbol) bool) (name string, start uint64) {
	if name, start = img.symbolAt(address, covers); name == "" && img.debug != nil {
		name, start = img.debug.symbolAt(address, covers)
	}
	if name == "" && img.mini() != nil {
		name, start = img.mini().symbolAt(address, covers)
	}
	return name, start
}

// symbolAt returns the nearest symbol that covers the address. Among aliases
// it prefers the public spelling: write to __libc_write.
func (img *Image) symbolAt(address uint64, covers func(symbol) bool) (name string, start uint64) {
	symbols := img.symbols()
	last, ok := search(uint64(len(symbols)), address, func(i uint64) uint64 { return symbols[i].address })
	if !ok {
		return "", 0
	}
	underscores := func(s string) int { return len(s) - len(strings.TrimLeft(s, "_")) }
	for _, s := range slices.Backward(symbols[last-min(last, maxAliases) : last+1]) {
		if !covers(s) || name != "" && s.address != start {
			continue
		}
		alias, _, _ := strings.Cut(img.file.text(s.nameAt, maxNameBytes), "@")
		if name == "" || alias != "" && cmp.Or(underscores(alias)-underscores(name), len(alias)-len(name)) < 0 {
			name, start = alias, s.address
		}
	}
	return name, start
}

func (img *Image) loadSymbols() []symbol {
	var symbols []symbol
	sections := img.sections()
	for _, kind := range []elf.SectionType{elf.SHT_DYNSYM, elf.SHT_SYMTAB} {
		i := slices.IndexFunc(sections, func(s section) bool { return elf.SectionType(s.Type) == kind })
		if i >= 0 && uint64(sections[i].Link) < uint64(len(sections)) {
			symbols = img.appendSymbols(symbols, sections[i], sections[sections[i].Link])
		}
	}
	slices.SortFunc(symbols, func(a, b symbol) int {
		return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(a.nameAt, b.nameAt))
	})
	return symbols
}

func (img *Image) appendSymbols(symbols []symbol, table, names section) []symbol {
	var entry [elf.Sym64Size]byte
	for i := range min(table.Size/elf.Sym64Size, maxSymbols) {
		if len(symbols) == maxFunctions || !img.file.read(entry[:], table.Off+i*elf.Sym64Size) {
			break
		}
		le := binary.LittleEndian
		name, kind, index := uint64(le.Uint32(entry[:])), elf.ST_TYPE(entry[4]), elf.SectionIndex(le.Uint16(entry[6:]))
		address, size := le.Uint64(entry[8:]), le.Uint64(entry[16:])
		if (kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC) && index != elf.SHN_UNDEF && name < names.Size && size <= math.MaxUint32 {
			symbols = append(symbols, symbol{address, names.Off + name, uint32(size)})
		}
	}
	return symbols
}

// demangled returns the source name of a C++ or Rust symbol, and any other name as it is.
func demangled(name string) (result string) {
	// The demangler lets runtime errors through, and the name is untrusted.
	defer func() {
		if recover() != nil {
			result = name
		}
	}()
	return demangle.Filter(name, demangle.NoParams, demangle.MaxLength(maxShownLog2))
}

// printable keeps a name from sending escape sequences to a terminal.
func printable(name string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, name)
}
