package image

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"qtrace/internal/need"
)

// arch names one architecture's tools.
type arch struct{ goarch, triplet string }

var (
	amd64 = arch{"amd64", "x86_64-linux-gnu"}
	arm64 = arch{"arm64", "aarch64-linux-gnu"}
)

// libc returns the C library that the architecture's compiler links.
func (a arch) libc(tb testing.TB) string {
	return strings.TrimSpace(output(tb, a.triplet+"-gcc", "-print-file-name=libc.so.6"))
}

// program is one build of a source in testdata.
type program struct {
	arch     arch
	compiler string // gcc, g++, clang-16 or go
	flags    string
}

func (p program) String() string {
	return strings.TrimSpace(p.arch.goarch + " " + p.compiler + " " + p.flags)
}

var (
	buildDir string
	built    sync.Map // by program, a func() string
)

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "qtrace-image-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
	_ = os.RemoveAll(buildDir)
}

// build returns the path of the program, and that of a stripped copy.
func (p program) build(tb testing.TB) (full, stripped string) {
	tb.Helper()
	need.Slow(tb)
	full = filepath.Join(buildDir, strings.ReplaceAll(p.String(), " ", "_"))
	stripped = full + ".stripped"
	lock, _ := built.LoadOrStore(p, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	if _, err := os.Stat(stripped); err == nil {
		return full, stripped
	}
	flags := append(strings.Fields(p.flags), "-o", full)
	switch p.compiler {
	case "go":
		goBuild := []string{"GOARCH=" + p.arch.goarch, "CGO_ENABLED=0", "go", "build"}
		if strings.Contains(p.flags, "external") {
			goBuild = []string{"GOARCH=" + p.arch.goarch, "CGO_ENABLED=1", "CC=" + need.Program(tb, p.arch.triplet+"-gcc"), "go", "build"}
		}
		output(tb, "env", append(append(goBuild, flags...), "./testdata/gocalls")...)
	case "g++":
		output(tb, p.arch.triplet+"-g++", append(flags, "testdata/calls.cc")...)
	case "gcc":
		output(tb, p.arch.triplet+"-gcc", append(flags, "testdata/calls.c")...)
	default:
		need.Program(tb, "ld.lld-16")
		output(tb, p.compiler, append(flags, "--target="+p.arch.triplet, "-fuse-ld=lld-16", "testdata/calls.c")...)
	}
	output(tb, p.arch.triplet+"-strip", "-o", stripped, full)
	return full, stripped
}

func output(tb testing.TB, name string, args ...string) string {
	tb.Helper()
	need.Slow(tb)
	var stderr strings.Builder
	cmd := exec.Command(need.Program(tb, name), args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func open(tb testing.TB, path string) *Image {
	tb.Helper()
	f, err := os.Open(path)
	check(tb, err)
	img, err := Open(f)
	check(tb, err)
	tb.Cleanup(func() { _ = img.Close() })
	return img
}

func openELF(tb testing.TB, path string) *elf.File {
	tb.Helper()
	f, err := elf.Open(path)
	check(tb, err)
	tb.Cleanup(func() { _ = f.Close() })
	return f
}

// offsetIn converts an address to a file offset, by the standard library's reading of the file.
func offsetIn(tb testing.TB, f *elf.File, address uint64) uint64 {
	tb.Helper()
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && address-p.Vaddr < p.Filesz {
			return p.Off + address - p.Vaddr
		}
	}
	tb.Fatalf("no segment holds %#x", address)
	return 0
}

// symbolOffset returns the file offset of a function in an unstripped file.
func symbolOffset(tb testing.TB, path, name string) uint64 {
	tb.Helper()
	f := openELF(tb, path)
	symbols, err := f.Symbols()
	check(tb, err)
	for _, s := range symbols {
		if s.Name == name {
			return offsetIn(tb, f, s.Value)
		}
	}
	tb.Fatalf("%s has no symbol %s", path, name)
	return 0
}
