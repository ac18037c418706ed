package proc

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
	"strings"

	"qtrace/trace"
)

// Mapping is one entry of /proc/PID/maps.
type Mapping struct {
	trace.Range
	Writable, Executable, Shared bool
	Offset                       uint64
	Device                       uint32 // as the kernel encodes it
	Inode                        uint64
	Name                         string // without " (deleted)"

	// Only smaps has these.
	DontFork, WipeOnFork bool
	HugePage             uint64 // bytes, on hugetlbfs
}

// Mappings reads the process's mappings. It is quick, and leaves out what only smaps has.
func (f Folder) Mappings() ([]Mapping, error) { return f.mappings("maps") }

// MappingsInFull reads smaps, for which the kernel walks every page table of
// the process while it holds off the process's mmap calls.
func (f Folder) MappingsInFull() ([]Mapping, error) { return f.mappings("smaps") }

func (f Folder) mappings(name string) ([]Mapping, error) {
	file, err := f.open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return parseMappings(file)
}

func parseMappings(text io.Reader) (mappings []Mapping, err error) {
	const maxMappings, longestLine = 4 << 20, 1 << 20
	var pageBytes uint64
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 16<<10), longestLine)
	for lines.Scan() && len(mappings) < maxMappings {
		line := lines.Bytes()
		if len(line) > 0 && (line[0] < 'A' || line[0] > 'Z') {
			if mapping, ok := parseMapping(string(line)); ok {
				mappings = append(mappings, mapping)
			}
		} else if size, ok := bytes.CutPrefix(line, []byte("KernelPageSize:")); ok {
			pageBytes = leadingNumber(string(bytes.TrimSpace(size))) << 10
		} else if flags, ok := bytes.CutPrefix(line, []byte("VmFlags:")); ok && len(mappings) > 0 {
			last := &mappings[len(mappings)-1]
			last.DontFork = bytes.Contains(flags, []byte(" dc"))
			last.WipeOnFork = bytes.Contains(flags, []byte(" wf"))
			if bytes.Contains(flags, []byte(" ht")) {
				last.HugePage = pageBytes
			}
		}
	}
	return mappings, lines.Err()
}

// parseMapping reads "start-end rwxp offset major:minor inode name".
func parseMapping(line string) (m Mapping, ok bool) {
	ok = true
	word := func(end string) (word string) {
		word, line, _ = strings.Cut(line, end)
		return word
	}
	number := func(end string, base int) uint64 {
		n, err := strconv.ParseUint(word(end), base, 64)
		ok = ok && err == nil
		return n
	}
	m.Start, m.End = number("-", 16), number(" ", 16)
	rights := word(" ")
	m.Writable, m.Executable, m.Shared = strings.Contains(rights, "w"), strings.Contains(rights, "x"), strings.Contains(rights, "s")
	m.Offset = number(" ", 16)
	m.Device = deviceNumber(number(":", 16), number(" ", 16))
	m.Inode = number(" ", 10)
	m.Name = strings.Clone(strings.TrimSuffix(strings.TrimLeft(line, " "), " (deleted)"))
	return m, ok && !m.Empty()
}

// minorBits is MINORBITS of linux/kdev_t.h.
const minorBits = 20

func deviceNumber(major, minor uint64) uint32 { return uint32(major<<minorBits | minor) }
