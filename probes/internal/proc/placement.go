package proc

import (
	"fmt"
	"math/bits"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// statField returns a field of /proc/PID/stat by its number in proc(5), from 3 on.
func (f Folder) statField(number int) (uint64, bool) {
	stat := string(f.read("stat", 4<<10))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= number-3 {
		return 0, false
	}
	return leadingNumber(fields[number-3]), true
}

// StartedBy reports whether the thread is there, and began no later than a moment of CLOCK_BOOTTIME.
func (f Folder) StartedBy(moment time.Duration) bool {
	const startTime, tick = 22, 10 * time.Millisecond // USER_HZ is 100
	ticks, ok := f.statField(startTime)
	return ok && time.Duration(ticks)*tick <= moment
}

// LocalNode returns the NUMA node at which the thread's own fault would put a page: that of its last CPU,
// if its cpuset and the nodes of its policy, which may be 0, allow that. It is -1 on a host with one node.
func (f Folder) LocalNode(policy uint64) int {
	const processor = 39
	if oneNode() {
		return -1
	}
	mask := strings.ReplaceAll(valueOf(f.read("status", 1<<20), "Mems_allowed:"), ",", "")
	allowed, err := strconv.ParseUint(mask[max(0, len(mask)-16):], 16, 64)
	if err != nil {
		allowed = ^uint64(0)
	}
	if allowed&policy != 0 {
		allowed &= policy
	}
	cpu, _ := f.statField(processor)
	links, _ := filepath.Glob(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/node[0-9]*", cpu))
	for _, link := range links {
		if node := leadingNumber(strings.TrimPrefix(path.Base(link), "node")); allowed>>node&1 != 0 {
			return int(node)
		}
	}
	return bits.TrailingZeros64(allowed)
}

// HugeSizes lists the sizes of transparent huge page that a fault on anonymous memory may bring in, largest
// first: in any mapping, and in one that has MADV_HUGEPAGE.
func HugeSizes() (always, advised []uint64) {
	const folder = "/sys/kernel/mm/transparent_hugepage/"
	inherited := Choice(folder + "enabled")
	modes := map[uint64]string{leadingNumber(Setting(folder + "hpage_pmd_size")): inherited}
	files, _ := filepath.Glob(folder + "hugepages-*kB/enabled")
	for _, file := range files {
		size := leadingNumber(strings.TrimSuffix(strings.TrimPrefix(file, folder+"hugepages-"), "kB/enabled")) << 10
		if modes[size] = Choice(file); modes[size] == "inherit" {
			modes[size] = inherited
		}
	}
	delete(modes, 0)
	for size, mode := range modes {
		if mode == "always" {
			always = append(always, size)
		}
		if mode == "always" || mode == "madvise" {
			advised = append(advised, size)
		}
	}
	for _, sizes := range [][]uint64{always, advised} {
		slices.Sort(sizes)
		slices.Reverse(sizes)
	}
	return always, advised
}
