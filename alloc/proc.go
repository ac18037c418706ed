package alloc

import (
	"bufio"
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
)

// eachLine reads a file of /proc through a small buffer, since it may be called
// when the process can map no more memory. It stops when visit returns false.
func eachLine(path string, visit func(line []byte) bool) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	lines := bufio.NewScanner(f)
	for lines.Scan() {
		if !visit(lines.Bytes()) {
			break
		}
	}
	return lines.Err()
}

// kilobytes parses a line such as "Hugepagesize:  2048 kB" into bytes, and
// returns zero for a line with another label.
func kilobytes(line []byte, label string) int {
	value, ok := bytes.CutPrefix(line, []byte(label))
	if !ok {
		return 0
	}
	n, _ := strconv.Atoi(strings.Trim(string(value), " kB"))
	return n << 10
}

func defaultHugePageSize() (size int, err error) {
	err = eachLine("/proc/meminfo", func(line []byte) bool {
		size = kilobytes(line, "Hugepagesize:")
		return size == 0
	})
	if err == nil && size == 0 {
		err = errors.New("the kernel was built without them")
	}
	return size, err
}

// atMapLimit reports whether the process is too near vm.max_map_count for a
// call that splits a mapping at both ends.
func atMapLimit() bool {
	limit, count := 0, 0
	err := errors.Join(
		eachLine("/proc/sys/vm/max_map_count", func(line []byte) bool {
			limit, _ = strconv.Atoi(string(line))
			return false
		}),
		eachLine("/proc/self/maps", func([]byte) bool {
			count++
			return true
		}))
	return err == nil && limit > 0 && count+2 > limit
}

// endPages returns the pages that hold the first and the last byte of s, at the
// size that their mappings use. Where that cannot be read it is the base page.
func endPages(s span) (first, last span) {
	first, last = span{s.start, s.start + 1}.round(pageSize), span{s.end - 1, s.end}.round(pageSize)
	eachHugeMapping(s, func(mapping span, page int) {
		for _, end := range []*span{&first, &last} {
			if mapping.start <= end.start && end.start < mapping.end {
				*end = end.round(page)
			}
		}
	})
	return first, last
}

// hugeMappings lists the mappings of reserved huge pages that overlap s, in order.
func hugeMappings(s span) (huge []span) {
	eachHugeMapping(s, func(mapping span, _ int) { huge = append(huge, mapping) })
	return huge
}

func eachHugeMapping(s span, visit func(mapping span, page int)) {
	var mapping span
	_ = eachLine("/proc/self/smaps", func(line []byte) bool {
		if header, ok := parseMapping(line); ok {
			mapping = header
		} else if page := kilobytes(line, "KernelPageSize:"); page > pageSize && mapping.end > s.start {
			visit(mapping, page)
		}
		return mapping.start < s.end
	})
}

// parseMapping reads the addresses that open a line of /proc/PID/maps.
func parseMapping(line []byte) (span, bool) {
	addresses, _, _ := bytes.Cut(line, []byte(" "))
	from, to, ok := bytes.Cut(addresses, []byte("-"))
	if !ok {
		return span{}, false
	}
	start, startErr := strconv.ParseUint(string(from), 16, 64)
	end, endErr := strconv.ParseUint(string(to), 16, 64)
	return span{uintptr(start), uintptr(end)}, startErr == nil && endErr == nil
}
