package saved

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"qtrace/internal/tracetest"
)

const workers = 4

func useWorkers(t *testing.T) {
	before := runtime.GOMAXPROCS(workers)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

// The files are FIFOs that are filled last first, so Load ends only if it reads them side by side.
func TestFilesLoadSideBySideAndMergeInOrder(t *testing.T) {
	useWorkers(t)
	var paths []string
	var contents [][]byte
	for i := range workers {
		paths = append(paths, filepath.Join(t.TempDir(), "fifo"))
		contents = append(contents, recording(t, tracetest.Lap{PID: 100 + i, Rank: i, Faults: 1000 << i}))
		if err := syscall.Mkfifo(paths[i], 0o600); err != nil {
			t.Fatal(err)
		}
	}
	written := make(chan error, 1)
	go func() {
		var err error
		for i, path := range slices.Backward(paths) {
			err = errors.Join(err, os.WriteFile(path, contents[i], 0))
		}
		written <- err
	}()
	merged := mustLoad(t, Options{}, paths...)
	if err := <-written; err != nil || len(merged.Processes) != workers {
		t.Fatalf("%d processes, %v", len(merged.Processes), err)
	}
	for i, p := range merged.Processes {
		if p.PID != 100+i || p.Faults != 1000<<i {
			t.Errorf("process %d is %+v", i, p)
		}
	}
}

func TestManyFilesAndTheFirstBadOne(t *testing.T) {
	useWorkers(t)
	dir := t.TempDir()
	for rank := range 40 {
		save(t, dir, fmt.Sprintf("%02d.qt", rank), recording(t, tracetest.Lap{Rank: rank, Faults: 100}))
	}
	if merged := mustLoad(t, Options{}, dir); merged.DatapathFaults() != 4000 || len(merged.Ranks) != 40 {
		t.Errorf("%d faults of %d ranks", merged.DatapathFaults(), len(merged.Ranks))
	}
	save(t, dir, "17.qt", []byte("junk"))
	save(t, dir, "18.qt", nil)
	if _, err := Load([]string{dir}, Options{}); err == nil || !strings.Contains(err.Error(), "17.qt: not a qtrace recording") {
		t.Errorf("got %v", err)
	}
}
