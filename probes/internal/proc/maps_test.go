package proc

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtrace/trace"
)

const smaps = `7f00-9f00 r-xp 00001000 fe:01 42   /opt/my app/lib.so (deleted)
KernelPageSize:        4 kB
VmFlags: rd ex mr
200000-400000 rw-s 00000000 00:0f 7   /anon_hugepage
KernelPageSize:     2048 kB
VmFlags: rd wr sh dc ht
9000-1000 rw-p 00000000 00:00 0
a000-b000 ---p 00000000 00:00 0
`

func TestParseMappings(t *testing.T) {
	want := []Mapping{
		{Range: trace.Range{Start: 0x7f00, End: 0x9f00}, Executable: true, Offset: 0x1000, Device: 0xfe<<20 | 1, Inode: 42, Name: "/opt/my app/lib.so"},
		{
			Range: trace.Range{Start: 0x200000, End: 0x400000}, Writable: true, Shared: true, Device: 0xf, Inode: 7,
			Name: "/anon_hugepage", DontFork: true, HugePage: 2 << 20,
		},
		{Range: trace.Range{Start: 0xa000, End: 0xb000}},
	}
	got, err := parseMappings(strings.NewReader(smaps))
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

// A process chooses the names of its mappings.
func FuzzParseMappings(f *testing.F) {
	f.Add(smaps)
	if own, err := os.ReadFile("/proc/self/smaps"); err == nil {
		f.Add(string(own))
	}
	f.Fuzz(func(t *testing.T, text string) {
		mappings, _ := parseMappings(strings.NewReader(text))
		for _, m := range mappings {
			if m.Empty() || !strings.Contains(text, m.Name) {
				t.Errorf("made up %+v", m)
			}
		}
	})
}
