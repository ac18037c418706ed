package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"strconv"
	"strings"
	"testing"
)

// outermostLines asks llvm-symbolizer for the line of each address, in the function that all else there was inlined into.
func outermostLines(t *testing.T, file string, addresses []uint64) (lines []Line) {
	args := []string{"--exe=" + file, "--inlines", "--functions=none"}
	for _, address := range addresses {
		args = append(args, fmt.Sprintf("%#x", address))
	}
	for answer := range strings.SplitSeq(strings.TrimSpace(output(t, "llvm-symbolizer-16", args...)), "\n\n") {
		parts := strings.Split(answer[strings.LastIndex(answer, "\n")+1:], ":")
		line := Line{}
		if number, _ := strconv.Atoi(parts[1]); number > 0 {
			line = Line{path.Clean(parts[0]), number}
		}
		lines = append(lines, line)
	}
	return lines
}

func TestLinesEqualThoseOfLLVM(t *testing.T) {
	for _, p := range []program{
		{amd64, "gcc", "-O2 -g"},
		{amd64, "gcc", "-O2 -gdwarf-3"},
		{amd64, "gcc", "-O2 -g -gdwarf64 -gz"},
		{amd64, "gcc", "-O2 -g -flto"},
		{amd64, "g++", "-O2 -g -ffunction-sections -Wl,--gc-sections,--compress-debug-sections=zstd"},
		{amd64, "g++", "-O2 -gdwarf-4"},
		{amd64, "clang-16", "-O2 -g"},
		{arm64, "clang-16", "-O2 -g -ffunction-sections"},
		{amd64, "go", ""},
	} {
		t.Run(p.String(), func(t *testing.T) {
			full, _ := p.build(t)
			img, file := open(t, full), openELF(t, full)
			symbols, err := file.Symbols()
			check(t, err)
			var addresses []uint64
			for _, s := range symbols {
				for at := uint64(0); elf.ST_TYPE(s.Info) == elf.STT_FUNC && at < s.Size; at++ {
					addresses = append(addresses, s.Value+at)
				}
			}
			rand.New(rand.NewPCG(1, 2)).Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
			addresses = addresses[:min(len(addresses), 2000)]
			known, wrong := 0, 0
			for i, want := range outermostLines(t, full, addresses) {
				if want.Number > 0 {
					known++
				}
				if got := img.Line(offsetIn(t, file, addresses[i])); got != want {
					if wrong++; wrong <= 5 {
						t.Errorf("%#x is at %v, want %v", addresses[i], got, want)
					}
				}
			}
			if known < len(addresses)/2 {
				t.Errorf("the witness has lines for only %d of %d addresses", known, len(addresses))
			}
		})
	}
}

func TestSectionThatClaimsTooMuchIsNotExpanded(t *testing.T) {
	full, _ := program{amd64, "gcc", "-O2 -g -gdwarf64 -gz"}.build(t)
	data, err := os.ReadFile(full)
	check(t, err)
	const sizeInHeader = 8
	binary.LittleEndian.PutUint64(data[openELF(t, full).Section(".debug_info").Offset+sizeInHeader:], 1<<40)
	img, err := parse(&source{reader: bytes.NewReader(data), size: uint64(len(data))})
	check(t, err)
	subject := symbolOffset(t, full, "subject")
	if name, _, _ := img.Function(subject); name != "subject" || img.Line(subject) != (Line{}) {
		t.Errorf("got %q at %v, want a name and no line", name, img.Line(subject))
	}
}
