package image

import (
	"debug/elf"
	"debug/gosym"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

type listed struct {
	names []string
	size  uint64
}

// listFunctions returns what binutils calls each function that has a size, by address.
func listFunctions(t *testing.T, a arch, args ...string) map[uint64]listed {
	t.Helper()
	table := output(t, a.triplet+"-nm", append([]string{"--defined-only", "--print-size", "--without-symbol-versions"}, args...)...)
	path := filepath.Join(t.TempDir(), "symbols")
	check(t, os.WriteFile(path, []byte(table), 0o644))
	functions := map[uint64]listed{}
	for line := range strings.Lines(output(t, "sh", "-c", `c++filt --no-params --no-verbose <"$0"`, path)) {
		cells := strings.SplitN(strings.TrimSpace(line), " ", 4)
		if len(cells) == 4 && len(cells[2]) == 1 && strings.ContainsAny(cells[2], "tTWi") {
			address, _ := strconv.ParseUint(cells[0], 16, 64)
			size, _ := strconv.ParseUint(cells[1], 16, 64)
			functions[address] = listed{append(functions[address].names, cells[3]), size}
		}
	}
	if len(functions) < 5 {
		t.Fatalf("nm lists only %d functions", len(functions))
	}
	return functions
}

func checkFunction(t *testing.T, img *Image, start, size uint64, names ...string) {
	t.Helper()
	for _, offset := range []uint64{start, start + size/2, start + size - 1} {
		if name, at, ok := img.Function(offset); !ok || at != start || !slices.Contains(names, name) {
			t.Errorf("Function(%#x) = %q, %#x, %t; want one of %q at %#x", offset, name, at, ok, names, start)
		}
	}
}

func TestFunctionsOfCAndCPlusPlus(t *testing.T) {
	for _, p := range []program{{amd64, "gcc", "-O2"}, {amd64, "gcc", "-O0 -no-pie"}, {amd64, "clang-16", "-O2"}, {amd64, "g++", "-O2"}, {arm64, "gcc", "-O2"}} {
		t.Run(p.String(), func(t *testing.T) {
			full, stripped := p.build(t)
			named, bare, file := open(t, full), open(t, stripped), openELF(t, full)
			exported := output(t, p.arch.triplet+"-nm", "--dynamic", "--defined-only", stripped)
			for address, f := range listFunctions(t, p.arch, full) {
				start := offsetIn(t, file, address)
				checkFunction(t, named, start, f.size, f.names...)
				// The start-up code is assembly, some of it without unwind tables.
				if !strings.Contains(exported, strconv.FormatUint(address, 16)) && f.names[0] != "call_weak_fn" {
					checkFunction(t, bare, start, f.size, "")
				}
			}
		})
	}
}

func TestCPlusPlusNamesReadAsInTheSource(t *testing.T) {
	full, _ := program{amd64, "g++", "-O2"}.build(t)
	const mangled = "_ZN3net4RingIlE4postERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
	checkFunction(t, open(t, full), symbolOffset(t, full, mangled), 1, "net::Ring<long>::post")
}

func TestFunctionsOfAStrippedLibrary(t *testing.T) {
	for _, a := range []arch{amd64, arm64} {
		path := a.libc(t)
		img, file := open(t, path), openELF(t, path)
		for address, f := range listFunctions(t, a, "--dynamic", path) {
			if slices.Contains(f.names, "malloc") {
				f.names = []string{"malloc"} // not __libc_malloc
			}
			checkFunction(t, img, offsetIn(t, file, address), f.size, f.names...)
		}
	}
}

func TestFunctionsOfStrippedGo(t *testing.T) {
	for _, p := range []program{{amd64, "go", ""}, {amd64, "go", "-buildmode=pie"}, {amd64, "go", "-ldflags=-linkmode=external"}, {arm64, "go", ""}} {
		t.Run(p.String(), func(t *testing.T) {
			full, stripped := p.build(t)
			img, file := open(t, stripped), openELF(t, full)
			symbols, err := file.Symbols()
			check(t, err)
			text := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "runtime.text" })].Value
			data, err := file.Section(".gopclntab").Data()
			check(t, err)
			table, err := gosym.NewTable(nil, gosym.NewLineTable(data, text))
			check(t, err)
			for _, f := range table.Funcs {
				if f.End > f.Entry && !strings.HasPrefix(f.Name, "go:") {
					checkFunction(t, img, offsetIn(t, file, f.Entry), 1, f.Name)
				}
			}
			checkFunction(t, img, symbolOffset(t, full, "main.(*ring).post"), 16, "main.(*ring).post")
		})
	}
}

func TestNamesCannotControlATerminal(t *testing.T) {
	full, _ := program{amd64, "gcc", "-O2"}.build(t)
	data, err := os.ReadFile(full)
	check(t, err)
	img := parseBytes(t, []byte(strings.ReplaceAll(string(data), "through_libc", "a\x1b[2J\n\xff\u202ebc")))
	checkFunction(t, img, symbolOffset(t, full, "through_libc"), 1, "a\ufffd[2J\ufffd\ufffd\ufffdbc")
}
