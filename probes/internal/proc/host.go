package proc

import (
	"fmt"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"qtrace/trace"
)

// Setting returns the contents of a one-line file of /proc or /sys, or "".
func Setting(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// Choice returns the word in brackets of a setting such as "always [madvise] never".
func Choice(path string) string {
	_, rest, _ := strings.Cut(Setting(path), "[")
	choice, _, _ := strings.Cut(rest, "]")
	return choice
}

// Host describes this machine, but for what only its BTF can tell.
func Host() trace.Host {
	var names unix.Utsname
	_ = unix.Uname(&names) // it fails only for a bad pointer
	return trace.Host{
		Name:        unix.ByteSliceToString(names.Nodename[:]),
		Kernel:      unix.ByteSliceToString(names.Release[:]),
		Arch:        runtime.GOARCH,
		PageSize:    uint64(os.Getpagesize()),
		THP:         Choice("/sys/kernel/mm/transparent_hugepage/enabled"),
		MaxMapCount: int(leadingNumber(Setting("/proc/sys/vm/max_map_count"))),
	}
}

// DefaultHugePage returns the size of the pages of a MAP_HUGETLB mapping that names none.
var DefaultHugePage = sync.OnceValue(func() uint64 {
	text, _ := os.ReadFile("/proc/meminfo")
	return leadingNumber(valueOf(text, "Hugepagesize:")) << 10
})

// Devices lists the RDMA devices.
func Devices() []string {
	entries, _ := os.ReadDir("/sys/class/infiniband")
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// UverbsNodes lists the paths at which programs open the RDMA devices.
func UverbsNodes() (nodes []string) {
	entries, _ := os.ReadDir("/sys/class/infiniband_verbs")
	for _, entry := range entries {
		if IsUverbs(entry.Name()) {
			nodes = append(nodes, "/dev/infiniband/"+entry.Name())
		}
	}
	return nodes
}

// DeviceNode returns the NUMA node of an RDMA device, or -1.
func DeviceNode(name string) int {
	node, err := strconv.Atoi(Setting(path.Join("/sys/class/infiniband", name, "device/numa_node")))
	if err != nil {
		return -1
	}
	return node
}

// DeviceOf names the RDMA device behind the number of a uverbs node, or returns "".
func DeviceOf(special uint32) string {
	return Setting(fmt.Sprintf("/sys/dev/char/%d:%d/ibdev", special>>minorBits, special&(1<<minorBits-1)))
}

// IsUverbs reports whether a path is named as the nodes in /dev/infiniband are.
func IsUverbs(name string) bool {
	number, ok := strings.CutPrefix(path.Base(name), "uverbs")
	_, err := strconv.ParseUint(number, 10, 16)
	return ok && err == nil
}

// SpecialOf returns the number of the uverbs node at a path, or 0.
func SpecialOf(name string) uint32 {
	major, minor, _ := strings.Cut(Setting(path.Join("/sys/class/infiniband_verbs", path.Base(name), "dev")), ":")
	return deviceNumber(leadingNumber(major), leadingNumber(minor))
}
