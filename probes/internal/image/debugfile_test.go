package image

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// split returns a build's stripped program, with a debug link, and its debug file.
func split(t *testing.T, p program) (full, stripped, debug string) {
	full, _ = p.build(t)
	dir := t.TempDir()
	stripped, debug = filepath.Join(dir, "app"), filepath.Join(dir, "app.debug")
	output(t, p.arch.triplet+"-objcopy", "--only-keep-debug", full, debug)
	output(t, p.arch.triplet+"-objcopy", "--strip-all", "--add-gnu-debuglink="+debug, full, stripped)
	return full, stripped, debug
}

func copyTo(t *testing.T, from, to string) {
	data, err := os.ReadFile(from)
	check(t, err)
	check(t, os.MkdirAll(filepath.Dir(to), 0o700))
	check(t, os.WriteFile(to, data, 0o600))
}

func TestDebugFileIsFoundInEachLayout(t *testing.T) {
	full, stripped, debug := split(t, program{amd64, "gcc", "-O2 -g"})
	otherBuild, _ := program{amd64, "gcc", "-O2 -g -flto"}.build(t)
	id, subject := open(t, full).BuildID(), symbolOffset(t, full, "subject")
	want := open(t, full).Line(subject)
	for name, file := range map[string]string{
		"app.debug": debug, "any/name/at/all": debug, "unstripped": full, buildIDPath(id): debug,
		"usr/lib/debug/" + buildIDPath(id): debug, id + "/debuginfo": debug,
	} {
		dir := t.TempDir()
		copyTo(t, file, filepath.Join(dir, name))
		copyTo(t, stripped, filepath.Join(dir, "a stripped copy"))
		copyTo(t, otherBuild, filepath.Join(dir, "an older build", "app.debug"))
		check(t, unix.Mkfifo(filepath.Join(dir, "a pipe"), 0o600))
		dirs, err := NewDebugDirs([]string{dir})
		check(t, err)
		img := open(t, stripped)
		img.UseDebugFile(dirs.For(img))
		if function, _, _ := img.Function(subject); function != "subject" || img.Line(subject) != want || want.Number == 0 {
			t.Errorf("%s: got %q at %v, want subject at %v", name, function, img.Line(subject), want)
		}
	}
}

func TestDebuginfodsCacheIsRead(t *testing.T) {
	full, _, debug := split(t, program{amd64, "gcc", "-O2 -g"})
	id := open(t, full).BuildID()
	for variable, below := range map[string]string{"DEBUGINFOD_CACHE_PATH": "", "XDG_CACHE_HOME": "debuginfod_client", "HOME": ".cache/debuginfod_client"} {
		t.Run(variable, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv(variable, dir)
			copyTo(t, debug, filepath.Join(dir, below, id, "debuginfo"))
			dirs, err := NewDebugDirs(nil)
			check(t, err)
			if dirs.WithBuildID(id) == nil {
				t.Error("the file was not found")
			}
		})
	}
}

func TestWithoutBuildIDTheChecksumDecides(t *testing.T) {
	_, stripped, debug := split(t, program{amd64, "gcc", "-O2 -g -Wl,--build-id=none"})
	img := open(t, stripped)
	if !slices.Contains(img.DebugPaths(stripped), debug) || !open(t, debug).IsDebugFileOf(img) {
		t.Errorf("the file was refused, or is not among %q", img.DebugPaths(stripped))
	}
	data, err := os.ReadFile(debug)
	check(t, err)
	check(t, os.WriteFile(debug, append(data, 0), 0o600))
	if open(t, debug).IsDebugFileOf(img) {
		t.Error("a file with another checksum was taken")
	}
}

func TestMissingDebugDirIsAnError(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "absent")
	if _, err := NewDebugDirs([]string{dir}); err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("got %v", err)
	}
}

func TestMiniDebugInfo(t *testing.T) {
	full, stripped, debug := split(t, program{amd64, "gcc", "-O2 -g"})
	output(t, "x86_64-linux-gnu-objcopy", "--strip-debug", debug)
	for _, flags := range [][]string{{}, {"--block-size=1000", "--check=sha256", "-T2"}, {"--check=none", "-0"}} {
		section, with := debug+".xz", stripped+".mini"
		check(t, os.WriteFile(section, []byte(output(t, "xz", append(flags, "-c", debug)...)), 0o600))
		output(t, "x86_64-linux-gnu-objcopy", "--add-section", ".gnu_debugdata="+section, stripped, with)
		img := open(t, with)
		img.Detach(1<<20, func() bool { return true })
		if name, _, _ := img.Function(symbolOffset(t, full, "subject")); name != "subject" {
			t.Errorf("xz %s: got %q", flags, name)
		}
	}
}

func TestXZStaysWithinItsLimit(t *testing.T) {
	const limit = 1 << 20
	for size, fits := range map[int]bool{limit: true, limit + 1: false} {
		file := filepath.Join(t.TempDir(), "zeros")
		check(t, os.WriteFile(file, make([]byte, size), 0o600))
		stream := []byte(output(t, "xz", "-0", "-T1", "-c", file))
		const dictionaryAt, largest = 16, 40 // 4 GiB
		stream[dictionaryAt] = largest
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := expandXZ(stream, limit)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; bytes.Equal(got, make([]byte, size)) != fits || used > 16*limit {
			t.Errorf("%d bytes expand to %d, and that takes %d", size, len(got), used)
		}
		for cut := range stream[:len(stream)/2] {
			if expandXZ(stream[:cut], 4096) != nil {
				t.Errorf("the first %d bytes were taken for a stream", cut)
			}
		}
	}
}
