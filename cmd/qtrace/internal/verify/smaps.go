package verify

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// A mapping is one entry of /proc/self/smaps.
type mapping struct {
	start, end, pageBytes uint64
	dontFork              bool
}

func readMappings() (mappings []mapping, err error) {
	text, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return nil, err
	}
	var m mapping
	for line := range strings.Lines(string(text)) {
		switch fields := strings.Fields(line); {
		case len(fields) == 0:
		case fields[0] == "KernelPageSize:" && len(fields) > 1:
			m.pageBytes, err = strconv.ParseUint(fields[1], 10, 64)
			m.pageBytes <<= 10
		case fields[0] == "VmFlags:": // the last line of an entry
			m.dontFork = slices.Contains(fields, "dc")
			mappings = append(mappings, m)
		case !strings.HasSuffix(fields[0], ":"):
			_, err = fmt.Sscanf(fields[0], "%x-%x", &m.start, &m.end)
		}
		if err != nil {
			return nil, fmt.Errorf("/proc/self/smaps: %q: %w", line, err)
		}
	}
	return mappings, nil
}

func dontForkBytes() (bytes uint64, err error) {
	mappings, err := readMappings()
	for _, m := range mappings {
		if m.dontFork {
			bytes += m.end - m.start
		}
	}
	return bytes, err
}

func address(mem []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(mem)))) }

// pagesOf counts the pages that the rings lie in, and tells their size.
func pagesOf(rings [][]byte) (pages, pageBytes uint64, err error) {
	mappings, err := readMappings()
	if err != nil {
		return 0, 0, err
	}
	seen := map[uint64]bool{}
	for _, ring := range rings {
		first, end := address(ring), address(ring)+uint64(len(ring))
		i := slices.IndexFunc(mappings, func(m mapping) bool { return m.start <= first && first < m.end })
		if i < 0 || mappings[i].pageBytes == 0 {
			return 0, 0, fmt.Errorf("/proc/self/smaps lacks the ring at %#x", first)
		}
		pageBytes = mappings[i].pageBytes
		for page := first &^ (pageBytes - 1); page < end; page += pageBytes {
			seen[page] = true
		}
	}
	return uint64(len(seen)), pageBytes, nil
}
