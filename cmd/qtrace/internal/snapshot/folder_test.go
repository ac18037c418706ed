package snapshot

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"qtrace/internal/tracetest"
)

func TestOldestSnapshotsMakeRoom(t *testing.T) {
	for name, c := range map[string]struct {
		count int
		bytes uint64
	}{"by count": {2, 1000}, "by size": {100, 299}} {
		f := Folder{filepath.Join(t.TempDir(), "new", "folder"), c.count, c.bytes}
		must(t, f.Prepare())
		otherHost, err := f.save(make([]byte, 100), tracetest.Epoch, "other", causeDelay)
		must(t, err)
		want := []string{otherHost, filepath.Join(f.Path, "mine.qt")}
		must(t, os.WriteFile(want[1], make([]byte, 5000), 0o600))
		for i := range 4 {
			// The zone changes, so the names do not sort by time.
			path, err := f.save(make([]byte, 100), tracetest.Epoch.Add(time.Duration(i)*time.Second).In(time.FixedZone("", -3600*i)), "a_host", "stale-pin")
			if must(t, err); i >= 2 {
				want = append(want, path)
			}
		}
		if _, err := f.save(make([]byte, c.bytes+1), tracetest.Epoch, "a_host", causeDelay); err == nil || !strings.Contains(err.Error(), "--snapshot-size") {
			t.Errorf("%s: a snapshot past the limit gives %v", name, err)
		}
		got, err := filepath.Glob(filepath.Join(f.Path, "*"))
		must(t, err)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("%s: the folder has %q, want %q", name, got, want)
		}
	}
}

func TestFileInThePlaceOfTheFolder(t *testing.T) {
	f := Folder{Path: filepath.Join(t.TempDir(), "file")}
	must(t, os.WriteFile(f.Path, nil, 0o600))
	if err := f.Prepare(); err == nil || !strings.Contains(err.Error(), f.Path+": not a directory") {
		t.Errorf("got %v", err)
	}
}
