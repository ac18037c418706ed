package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func parseBytes(tb testing.TB, data []byte) *Image {
	tb.Helper()
	img, err := parse(&source{reader: bytes.NewReader(data), size: uint64(len(data))})
	check(tb, err)
	return img
}

func strippedBytes(tb testing.TB, p program) []byte {
	tb.Helper()
	_, stripped := p.build(tb)
	data, err := os.ReadFile(stripped)
	check(tb, err)
	return data
}

func TestHeadersAgreeWithReadelf(t *testing.T) {
	for _, p := range []program{{amd64, "gcc", "-O2"}, {amd64, "gcc", "-O2 -static"}, {amd64, "clang-16", "-O2"}, {amd64, "go", ""}, {arm64, "gcc", "-O2"}} {
		_, stripped := p.build(t)
		img, text := open(t, stripped), output(t, "readelf", "--notes", "--segments", stripped)
		between := func(before, after string) string {
			_, rest, _ := strings.Cut(text, before)
			value, _, _ := strings.Cut(rest, after)
			return value
		}
		if got, want := img.BuildID(), between("Build ID: ", "\n"); got != want || want == "" {
			t.Errorf("%s: build ID %q, want %q", p, got, want)
		}
		if got, want := img.Interpreter(), between("program interpreter: ", "]"); got != want {
			t.Errorf("%s: interpreter %q, want %q", p, got, want)
		}
		if got, want := len(img.Segments()), strings.Count(text, "  LOAD "); got != want {
			t.Errorf("%s: %d segments, want %d", p, got, want)
		}
		if got, want := img.Entry(), openELF(t, stripped).Entry; got != want {
			t.Errorf("%s: entry %#x, want %#x", p, got, want)
		}
	}
}

func TestBuildIDFallsBackToThatOfGo(t *testing.T) {
	full, _ := program{amd64, "go", "-ldflags=-B=none"}.build(t)
	want := hex.EncodeToString([]byte(strings.TrimSpace(output(t, "go", "tool", "buildid", full))))
	if got := open(t, full).BuildID(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOpenSaysWhyItRefuses(t *testing.T) {
	good := strippedBytes(t, program{amd64, "gcc", "-O2"})
	patched := func(at int, with string) []byte {
		data := bytes.Clone(good)
		copy(data[at:], with)
		return data
	}
	for reason, data := range map[string][]byte{
		"not an ELF file":             []byte("#!/bin/sh\n"),
		"not 64-bit code":             patched(elf.EI_CLASS, "\x01"),
		"for x86-64 or arm64":         patched(18, "\xf3\x00"),
		"implausible program headers": patched(56, "\xff\xff"),
		"lie outside the file":        good[:100],
		"not a regular file":          nil,
	} {
		path := t.TempDir()
		if data != nil {
			path = filepath.Join(path, "program")
			check(t, os.WriteFile(path, data, 0o644))
		}
		f, err := os.Open(path)
		check(t, err)
		if _, err := Open(f); err == nil || !strings.Contains(err.Error(), reason) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want an error with the path and %q", err, reason)
		}
		if f.Close() == nil {
			t.Errorf("%s: the file was left open", reason)
		}
	}
}

func TestAFileTruncatedLaterHasNoFunctions(t *testing.T) {
	p := program{amd64, "go", ""}
	full, _ := p.build(t)
	path := filepath.Join(t.TempDir(), "program")
	check(t, os.WriteFile(path, strippedBytes(t, p), 0o644))
	img, subject := open(t, path), symbolOffset(t, full, "main.subject")
	check(t, os.Truncate(path, 0))
	if name, _, ok := img.Function(subject); ok {
		t.Errorf("found %q", name)
	}
	exercise(t, img, subject)
}

// endless is a file that goes on for ever with one pattern, as a sparse one can with zeros.
type endless struct {
	start   []byte
	pattern [8]byte
	read    uint64
}

func (e *endless) ReadAt(p []byte, offset int64) (int, error) {
	e.read += uint64(len(p))
	n := copy(p, bytes.Repeat(e.pattern[:], len(p)/len(e.pattern)))
	if offset < int64(len(e.start)) {
		copy(p, e.start[offset:])
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func TestReadsAreBoundedWhateverTheHeadersClaim(t *testing.T) {
	const size, limit = 1 << 50, 512 << 20
	for _, p := range []program{{amd64, "gcc", "-O2"}, {amd64, "gcc", "-O2 -static"}, {amd64, "go", ""}} {
		full, _ := p.build(t)
		data, err := os.ReadFile(full)
		check(t, err)
		h, le := parseBytes(t, data).header, binary.LittleEndian
		for i := range uint64(h.Phnum) {
			le.PutUint64(data[h.Phoff+i*uint64(h.Phentsize)+32:], size/2) // p_filesz
		}
		for i := range uint64(h.Shnum) {
			section := data[h.Shoff+i*uint64(h.Shentsize):]
			if i != uint64(h.Shstrndx) {
				le.PutUint64(section[24:], 1<<30) // sh_offset
			}
			le.PutUint64(section[32:], size/2) // sh_size
		}
		for _, pattern := range [][8]byte{{4, 0, 0, 0, 4}, {0x12, 0x12, 0x12, 0x12, 0x12, 0x12, 0x12, 0x12}} {
			file := &endless{start: data, pattern: pattern}
			img, err := parse(&source{reader: file, size: size})
			check(t, err)
			exercise(t, img, offsetIn(t, openELF(t, full), h.Entry))
			if file.read > limit {
				t.Errorf("%s: read %d MiB", p, file.read>>20)
			}
		}
	}
}
