package alloctest

import (
	"cmp"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/alloc/internal/named"
)

const maxLines = 10

// describe says which faults the function took, or returns "" if all were the runtime's.
func (w *watch) describe() string {
	var lines []string
	faults := w.faults
	if w.sampler != nil {
		faults, lines = w.fromSamples()
	} else {
		lines = w.fromPageTables()
	}
	if faults <= 0 {
		return ""
	}
	return fmt.Sprintf("%s inside the function:\n%s", plural(faults, "page fault"), strings.Join(lines, "\n"))
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (w *watch) fromSamples() (faults int, lines []string) {
	// What the function allocated or mapped is there only now, and what it freed only in the earlier lists.
	w.parts = append(named.Parts(), w.parts...)
	mappings, _ := readMappings() // without them a fault has only its address
	w.mappings = append(mappings, w.mappings...)

	type place struct{ memory, code string }
	var places []place
	counts, first := map[place]int{}, map[place]string{}
	unsampled := w.faults
	for _, s := range w.sampler.samples() {
		unsampled--
		frames := s.frames()
		if isRuntimes(frames) {
			continue
		}
		memory, position := w.nameOf(s.address)
		at := place{memory, callSite(frames)}
		if counts[at]++; counts[at] == 1 {
			places, first[at] = append(places, at), position
		}
		faults++
	}
	slices.SortStableFunc(places, func(a, b place) int { return cmp.Compare(counts[b], counts[a]) })
	for _, at := range places[:min(len(places), maxLines)] {
		lines = append(lines, fmt.Sprintf("%d on %s, first at %s, in %s", counts[at], at.memory, first[at], at.code))
	}
	if len(places) > maxLines {
		lines = append(lines, "others in "+plural(len(places)-maxLines, "more place"))
	}
	switch {
	case unsampled <= 0:
	case w.sampler.overflowed():
		lines = append(lines, fmt.Sprintf("%d more, too many to locate", unsampled))
	default:
		lines = append(lines, fmt.Sprintf("%d in system calls, such as a read into cold memory or a populate", unsampled))
	}
	return faults + max(unsampled, 0), lines
}

func (w *watch) nameOf(address uintptr) (memory, position string) {
	for _, part := range w.parts {
		if part.Start <= address && address < part.End {
			return part.Name, fmt.Sprint("offset ", address-part.Start)
		}
	}
	for _, m := range w.mappings {
		if m.start <= address && address < m.end {
			memory = m.path
			break
		}
	}
	return cmp.Or(memory, "anonymous memory"), fmt.Sprintf("%#x", address)
}

// frames has an entry without a function for code that is not Go's.
func (s sample) frames() (frames []runtime.Frame) {
	for i, pc := range s.callers {
		if i == 0 {
			pc++ // CallersFrames takes return addresses
		}
		frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
		frames = append(frames, frame)
	}
	return frames
}

// housekeeping is where the runtime takes over a thread for its own ends. A
// name that a later Go changes gives a false alarm, and never a false pass.
var housekeeping = []string{
	"runtime.mcall", "runtime.schedule", "runtime.morestack", "runtime.newstack", "runtime.sigtramp", "runtime.asyncPreempt",
	"runtime.exitsyscall", "runtime.reentersyscall", "runtime.gcWriteBarrier", "gcWriteBarrier", "runtime.wbBufFlush",
	"runtime.wbMove", "runtime.wbZero", "runtime.bulkBarrier", "runtime.gcAssistAlloc", "runtime.gcStart",
}

func isRuntimes(frames []runtime.Frame) bool {
	if raceDetector && len(frames) > 0 && isRaceDetector(frames[0].Function) {
		return true
	}
	return slices.ContainsFunc(frames, func(frame runtime.Frame) bool {
		return slices.ContainsFunc(housekeeping, func(name string) bool { return strings.HasPrefix(frame.Function, name) })
	})
}

// isRaceDetector takes in all other C code, from which the detector's cannot be told.
func isRaceDetector(function string) bool {
	return !strings.Contains(function, ".") || strings.Contains(function, "__tsan") || strings.Contains(function, "__sanitizer")
}

// callSite passes over the runtime's helpers, such as memmove.
func callSite(frames []runtime.Frame) string {
	for _, frame := range frames {
		switch {
		case frame.Function == "":
			return "code that is not Go's"
		case strings.HasSuffix(frame.Function, "alloctest.(*watch).call"):
			return frames[0].Function // a helper without a frame of its own hides its caller
		case !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, "internal/"):
			return fmt.Sprintf("%s (%s:%d)", path.Base(frame.Function), path.Base(frame.File), frame.Line)
		}
	}
	return "the Go runtime"
}

// fromPageTables names the buffers that have more pages than before.
func (w *watch) fromPageTables() (lines []string) {
	for i, absent := range absentPages(w.parts) {
		if gained := w.absent[i] - absent; gained > 0 && absent >= 0 && len(lines) < maxLines {
			lines = append(lines, fmt.Sprintf("%s gained %s", w.parts[i].Name, plural(gained, "page")))
		}
	}
	return append(lines, fmt.Sprintf("no addresses, and the Go runtime's faults count too (%v); kernel.perf_event_paranoid=2 allows them", w.unsampled))
}

// absentPages gives -1 for a part that is no longer mapped.
func absentPages(parts []named.Part) []int {
	counts := make([]int, len(parts))
	for i, part := range parts {
		start := part.Start &^ (pageSize - 1)
		present := make([]byte, (part.End-start+pageSize-1)/pageSize)
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, start, part.End-start, uintptr(unsafe.Pointer(&present[0]))); errno != 0 {
			counts[i] = -1
			continue
		}
		for _, state := range present {
			counts[i] += int(^state & 1)
		}
	}
	return counts
}
