package proc

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
)

func TestSpareInCgroups(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"v2/cgroup.procs": "", "v2/free/cgroup.procs": "", "v2/free/memory.max": "max\n",
		"v2/job/cgroup.procs": "", "v2/job/memory.max": "1000\n", "v2/job/memory.current": "700\n",
		"v2/job/memory.stat":       "active_file 50\ninactive_file 200\n",
		"v2/job/step/cgroup.procs": "", "v2/job/step/memory.max": "max\n",
		"v2/job/high/cgroup.procs": "", "v2/job/high/memory.high": "100\n", "v2/job/high/memory.current": "90\n",
		"v 1/cgroup.procs": "", "v 1/memory.limit_in_bytes": "500\n", "v 1/memory.usage_in_bytes": "100\n",
	} {
		path := filepath.Join(root, name)
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(text), 0o644) != nil {
			t.Fatal("cannot write", path)
		}
	}
	// The second is a container's view: only its own group is mounted.
	mounts := parseCgroupMounts(fmt.Sprintf("30 1 0:26 / %s/v2 rw shared:4 - cgroup2 cgroup2 rw\n"+
		`31 1 0:27 /docker/a %[1]s/v\0401 rw - cgroup cgroup rw,memory`+"\n32 1 0:28 / /cpu rw - cgroup cgroup rw,cpu", root))
	for membership, want := range map[string]uint64{
		"0::/\n":                         math.MaxUint64,
		"0::/free\n":                     math.MaxUint64,
		"0::/job/step\n":                 300,
		"0::/job/high\n":                 0,
		"0::/hidden\n":                   0,
		"0::/../v2/free\n":               0,
		"4:memory:/docker/a\n0::/free\n": 300,
		"4:memory:/docker/ab\n0::/\n":    0,
	} {
		if got := spareInCgroups(membership, mounts); got != want {
			t.Errorf("%q has %d bytes to spare, want %d", membership, got, want)
		}
	}
}
