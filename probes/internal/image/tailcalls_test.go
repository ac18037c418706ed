package image

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestTailCallsOfAProgram(t *testing.T) {
	for _, test := range []struct {
		arch     arch
		function string
		want     []string
	}{
		{amd64, "post", []string{"post_locked"}},
		{amd64, "has_cold_part", []string{"has_cold_part.cold"}},
		{amd64, "subject", nil},
		{arm64, "post", []string{"post_locked"}},
		{arm64, "subject", nil},
	} {
		full, stripped := program{test.arch, "gcc", "-O2"}.build(t)
		var want []uint64
		for _, name := range test.want {
			want = append(want, symbolOffset(t, full, name))
		}
		if got := open(t, stripped).TailCalls(symbolOffset(t, full, test.function)); !slices.Equal(got, want) {
			t.Errorf("%s %s jumps to %#x, want %#x %s", test.arch.goarch, test.function, got, want, test.want)
		}
	}
}

// disassembledJumps says, by function and target, whether the one jumps to the very start of the other.
func disassembledJumps(t *testing.T, a arch, path string, img *Image) map[uint64]map[uint64]bool {
	t.Helper()
	jump := regexp.MustCompile(`^ *([0-9a-f]+):\t(?:j[a-z]+|b|b\.[a-z]+|[ct]bn?z)\s+(?:\S+, )*([0-9a-f]+) <`)
	jumps := map[uint64]map[uint64]bool{}
	for line := range strings.Lines(output(t, a.triplet+"-objdump", "--disassemble", "--no-show-raw-insn", "--section=.text", path)) {
		if !strings.HasSuffix(line, ">\n") && !strings.Contains(line, ">  //") {
			continue
		}
		if m := jump.FindStringSubmatch(line); m != nil {
			from, _ := strconv.ParseUint(m[1], 16, 64)
			to, _ := strconv.ParseUint(m[2], 16, 64)
			caller, ok := img.findFDE(from)
			callee, found := img.findFDE(to)
			if _, stub := img.plt(to); !ok || !found || stub {
				continue
			}
			if jumps[caller.start] == nil {
				jumps[caller.start] = map[uint64]bool{}
			}
			if callee.start != caller.start {
				jumps[caller.start][callee.start] = jumps[caller.start][callee.start] || to == callee.start
			}
		}
	}
	return jumps
}

// The search does not decode x86 instructions, so a disassembler has to show
// that it finds the jumps of real code and takes no other bytes for one.
func TestTailCallsAgreeWithObjdump(t *testing.T) {
	for _, a := range []arch{amd64, arm64} {
		t.Run(a.goarch, func(t *testing.T) {
			path := a.libc(t)
			img, file := open(t, path), openELF(t, path)
			jumps := disassembledJumps(t, a, path, img)
			var total, missed, invented int
			for start, targets := range jumps {
				got := img.TailCalls(offsetIn(t, file, start))
				for target, toStart := range targets {
					i := slices.Index(got, offsetIn(t, file, target))
					if total++; i >= 0 {
						got = slices.Delete(got, i, i+1)
					} else if toStart {
						missed++
					}
				}
				if invented += len(got); len(got) > 0 {
					t.Errorf("the function at %#x does not jump to %#x", start, got)
				}
			}
			t.Logf("of %d jumps between functions, %d are missed; %d are invented", total, missed, invented)
			// What is missed are two-byte jumps from the middle of a function.
			if total < 500 || missed > total/20 || a == arm64 && missed > 0 || invented > 0 {
				t.Fail()
			}
		})
	}
}
