package image

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// record steps through the first or second call of subject in a stripped
// program. In C the first one also binds the program's imports; Go makes only one.
func record(tb testing.TB, p program, call int) ([]moment, Locator) {
	tb.Helper()
	full, stripped := p.build(tb)
	d := debug(tb, p.arch, stripped)
	address := func(name string) uint64 { return d.addressOf(stripped, symbolOffset(tb, full, name)) }
	var moments []moment
	if p.compiler == "go" {
		// The scheduler preempts so slow a goroutine there, on another stack.
		moments = d.follow(address("main.subject"), address("runtime.morestack.abi0"), address("runtime.morestack_noctxt.abi0"))
	} else {
		for range call - 1 {
			d.step(d.runTo(address("subject")))
		}
		moments = d.follow(address("subject"))
	}
	if len(moments) < 200 {
		tb.Fatalf("the call took only %d instructions", len(moments))
	}
	return moments, d.locator()
}

func describe(pcs []uint64, locate Locator) string {
	var lines strings.Builder
	for _, pc := range pcs {
		fmt.Fprintf(&lines, "\n\t%#x", pc)
		if img, offset := locate(pc); img != nil {
			name, _, _ := img.Function(offset)
			fmt.Fprintf(&lines, " at offset %#x %s", offset, name)
		}
	}
	return lines.String()
}

func TestUnwindFindsEveryCallerAtEveryInstruction(t *testing.T) {
	for _, p := range []program{
		{amd64, "gcc", "-O2"},
		{amd64, "gcc", "-O0 -no-pie"},
		{amd64, "gcc", "-O2 -static"},
		{amd64, "gcc", "-O2 -fno-omit-frame-pointer -fcf-protection -Wl,-z,ibtplt"},
		{amd64, "g++", "-O2"},
		{amd64, "clang-16", "-O2"},
		{amd64, "go", ""},
		{amd64, "go", "-buildmode=pie"},
		{amd64, "go", "-ldflags=-linkmode=external"},
		{arm64, "gcc", "-O2"},
		{arm64, "gcc", "-O2 -static -fomit-frame-pointer"},
		{arm64, "gcc", "-O2 -mbranch-protection=standard"},
		{arm64, "clang-16", "-O2"},
		{arm64, "go", ""},
	} {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			moments, locate := record(t, p, 2)
			// What lies outside subject does not change while it runs.
			first, cut := Unwind(moments[0].regs, moments[0].stack, locate, nil)
			if len(first) < 4 || cut {
				t.Fatalf("the walk does not reach the entry:%s", describe(first, locate))
			}
			wrong := 0
			full, _ := p.build(t)
			named := open(t, full)
			for _, m := range moments {
				got, cut := Unwind(m.regs, m.stack, locate, nil)
				want := slices.Concat(m.calls, first[2:])
				// While it realigns the stack, GCC keeps the frame address in r10, which a sample lacks.
				_, offset := locate(m.regs.IP)
				if name, _, _ := named.Function(offset); name == "realigned" && len(got) == 1 && cut && p.arch == amd64 {
					continue
				}
				if !slices.Equal(got, want) || cut {
					if wrong++; wrong <= 3 {
						t.Errorf("got%s\nwant%s", describe(got, locate), describe(want, locate))
					}
				}
			}
			t.Logf("%d of %d instructions are wrong", wrong, len(moments))
		})
	}
}

// These leave the unwinder without facts: the lazy resolver keeps its frame
// address in a register that a sample lacks, and the others have no tables.
func TestUnwindInventsNoCaller(t *testing.T) {
	const arm64NOP = 0xd503201f
	for _, test := range []struct {
		program
		call int
		// mayOmit says that a function may be passed over before it has saved the frame pointer.
		mayOmit bool
	}{
		{program{amd64, "gcc", "-O2"}, 1, false},
		{program{amd64, "clang-16", "-O2"}, 1, false},
		{program{arm64, "gcc", "-O2"}, 1, false},
		{program{amd64, "gcc", "-O2 -fno-asynchronous-unwind-tables"}, 2, true},
		{program{amd64, "gcc", "-O0 -fno-asynchronous-unwind-tables"}, 2, true},
		{program{arm64, "gcc", "-O0 -fno-asynchronous-unwind-tables -fno-unwind-tables"}, 2, true},
	} {
		t.Run(test.String(), func(t *testing.T) {
			t.Parallel()
			moments, locate := record(t, test.program, test.call)
			outermost, reached := moments[0].calls[1], 0
			for _, m := range moments {
				// glibc's table for the resolver starts one instruction late, after a nop.
				if img, offset := locate(m.regs.IP); img.file.uint(offset, 4) == arm64NOP && img.Interpreter() == "" {
					continue
				}
				got, _ := Unwind(m.regs, m.stack, locate, nil)
				if i := slices.Index(got, outermost); i >= 0 {
					got, reached = got[:i+1], reached+1
				}
				want := m.calls
				for _, pc := range got {
					i := slices.Index(want, pc)
					if i > 0 && !test.mayOmit || i < 0 && slices.Contains(moments[0].calls, pc) || i < 0 && len(want) > 1 {
						t.Fatalf("got%s\nwant%s", describe(got, locate), describe(m.calls, locate))
					}
					want = want[i+1:]
				}
			}
			t.Logf("%d of %d walks reach main", reached, len(moments))
			if strings.Contains(test.flags, "-O0") && reached < len(moments)/2 {
				t.Errorf("only %d of %d walks along frame pointers reach main", reached, len(moments))
			}
		})
	}
}

func deepest(moments []moment) moment {
	return slices.MaxFunc(moments, func(a, b moment) int { return len(a.calls) - len(b.calls) })
}

func TestUnwindEndsWithTheCopy(t *testing.T) {
	for _, a := range []arch{amd64, arm64} {
		moments, locate := record(t, program{a, "gcc", "-O2"}, 2)
		m := deepest(moments)
		whole, _ := Unwind(m.regs, m.stack, locate, nil)
		previous := 1
		for n := range len(m.stack) {
			got, cut := Unwind(m.regs, m.stack[:n], locate, nil)
			if cut != (len(got) < len(whole)) || len(got) < previous || !slices.Equal(got, whole[:min(len(got), len(whole))]) {
				t.Fatalf("%s: %d bytes of stack give%s\nand all give%s", a.goarch, n, describe(got, locate), describe(whole, locate))
			}
			previous = len(got)
		}
	}
}

func TestUnwindAllocatesNothing(t *testing.T) {
	for _, p := range []program{{amd64, "gcc", "-O2"}, {amd64, "gcc", "-O0 -fno-asynchronous-unwind-tables"}, {arm64, "go", ""}} {
		moments, locate := record(t, p, 2)
		pcs := make([]uint64, 0, maxFrames)
		if n := testing.AllocsPerRun(1, func() {
			for _, m := range moments {
				Unwind(m.regs, m.stack, locate, pcs)
			}
		}); n != 0 {
			t.Errorf("%s: %v allocations", p, n)
		}
	}
}

// BenchmarkUnwind walks from each instruction of a program in turn.
func BenchmarkUnwind(b *testing.B) {
	for _, p := range []program{{amd64, "gcc", "-O2"}, {amd64, "gcc", "-O0 -fno-asynchronous-unwind-tables"}, {amd64, "go", ""}, {arm64, "gcc", "-O2"}} {
		b.Run(p.String(), func(b *testing.B) {
			moments, locate := record(b, p, 2)
			// Like a record that was just read, the stack is in the CPU's cache.
			for i := range moments[1:] {
				if previous := moments[i]; moments[i+1].regs.SP == previous.regs.SP && slices.Equal(moments[i+1].calls[1:], previous.calls[1:]) {
					moments[i+1].stack = previous.stack
				}
			}
			pcs, frames, i := make([]uint64, 0, maxFrames), 0, 0
			b.ReportAllocs()
			for b.Loop() {
				m := &moments[i]
				walked, _ := Unwind(m.regs, m.stack, locate, pcs)
				frames += len(walked)
				if i++; i == len(moments) {
					i = 0
				}
			}
			b.ReportMetric(float64(frames)/float64(b.N), "frames/op")
		})
	}
}
