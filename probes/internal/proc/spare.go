package proc

import (
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// memoryFiles are the names that one version of cgroups gives to a group's limits and usage.
type memoryFiles struct {
	limits      []string
	usage       string
	reclaimable string // a line of memory.stat
}

var (
	memoryV1 = &memoryFiles{[]string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_inactive_file "}
	memoryV2 = &memoryFiles{[]string{"memory.max", "memory.high"}, "memory.current", "inactive_file "}
)

// cgroupMount is a place at which the groups from root downwards can be read.
type cgroupMount struct {
	root, point string
	files       *memoryFiles
}

var cgroupMounts = sync.OnceValue(func() []cgroupMount { return parseCgroupMounts(Setting("/proc/self/mountinfo")) })

func parseCgroupMounts(mountinfo string) (mounts []cgroupMount) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		place, system := strings.Fields(before), strings.Fields(after)
		switch {
		case len(place) < 5 || len(system) < 3:
		case system[0] == "cgroup2":
			mounts = append(mounts, cgroupMount{unescape(place[3]), unescape(place[4]), memoryV2})
		case system[0] == "cgroup" && slices.Contains(strings.Split(system[2], ","), "memory"):
			mounts = append(mounts, cgroupMount{unescape(place[3]), unescape(place[4]), memoryV1})
		}
	}
	return mounts
}

// MemoryToSpare returns how much the process may be given without coming near a limit. That keeps its
// cgroup, and each above it, under four fifths of its limit, and takes at most half of what the host has
// available. It is 0 if the process is in a group whose limit cannot be read.
func (f Folder) MemoryToSpare() uint64 {
	meminfo, _ := os.ReadFile("/proc/meminfo")
	available := leadingNumber(valueOf(meminfo, "MemAvailable:")) << 10
	return min(available/2, spareInCgroups(string(f.read("cgroup", 64<<10)), cgroupMounts()))
}

// spareInCgroups takes the text of /proc/PID/cgroup.
func spareInCgroups(membership string, mounts []cgroupMount) uint64 {
	group, files := "/", memoryV2
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), "memory") {
			group, files = fields[2], memoryV1
			break
		} else if len(fields) == 3 && fields[0] == "0" {
			group = fields[2]
		}
	}
	spare, found := uint64(math.MaxUint64), group == "/" // the root has no limit, unless it is a namespace's
	for _, mount := range mounts {
		below, ok := strings.CutPrefix(group+"/", strings.TrimSuffix(mount.root, "/")+"/")
		if !ok || mount.files != files || strings.Contains("/"+below, "/../") {
			continue
		}
		if _, err := os.Stat(path.Join(mount.point, below, "cgroup.procs")); err != nil {
			continue
		}
		found = true
		for folder := path.Join(mount.point, below); ; folder = path.Dir(folder) {
			if spare = min(spare, files.spareIn(folder)); len(folder) <= len(mount.point) {
				break
			}
		}
	}
	if !found {
		return 0
	}
	return spare
}

// spareIn does not count the page cache that would be reclaimed first, since that fills any limit in time.
func (files *memoryFiles) spareIn(folder string) uint64 {
	const noLimit = 1 << 62 // version 1 has a huge number for none
	limit := uint64(noLimit)
	for _, name := range files.limits {
		text, err := os.ReadFile(path.Join(folder, name))
		if err != nil && !os.IsNotExist(err) {
			return 0
		}
		if bytes, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			limit = min(limit, bytes)
		}
	}
	if limit == noLimit {
		return math.MaxUint64
	}
	used, err := strconv.ParseUint(Setting(path.Join(folder, files.usage)), 10, 64)
	if err != nil {
		return 0
	}
	stat, _ := os.ReadFile(path.Join(folder, "memory.stat"))
	used -= min(used, leadingNumber(valueOf(stat, files.reclaimable)))
	return limit/5*4 - min(used, limit/5*4)
}
