package outfile

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

// The lock belongs to a descriptor, so two Sets stand for two processes.

func TestOneWriterForARegularFile(t *testing.T) {
	t.Chdir(t.TempDir())
	var first, second Set
	f, err := first.Create("file")
	if err != nil {
		t.Fatal(err)
	}
	_, err = f.Write([]byte("first"))
	if err := errors.Join(err, os.Link("file", "hard"), os.Symlink("file", "soft")); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"file", "./file", "hard", "soft"} {
		if _, err := second.Create(name); !errors.Is(err, ErrInUse) {
			t.Errorf("another process, %s: %v", name, err)
		}
		if _, err := first.Create(name); !errors.Is(err, ErrOpenTwice) {
			t.Errorf("the same process, %s: %v", name, err)
		}
	}
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
	if f, err = second.Create("soft"); err != nil || f.Close() != nil {
		t.Errorf("once it is closed: %v", err)
	}
	if text, err := os.ReadFile("file"); string(text) != "first" {
		t.Errorf("the file holds %q, %v", text, err)
	}
}

func TestDevicesAreShared(t *testing.T) {
	var set Set
	for range 2 {
		f, err := set.Create(os.DevNull)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = f.Close() })
	}
}

func TestOneOfManyThatStartTogetherGetsTheFile(t *testing.T) {
	for range 100 {
		path := filepath.Join(t.TempDir(), "file")
		var winner atomic.Pointer[File]
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				if f, err := new(Set).Create(path); err == nil && winner.Swap(f) != nil || err != nil && !errors.Is(err, ErrInUse) {
					t.Errorf("a second writer, or %v", err)
				}
			})
		}
		all.Wait()
		if f := winner.Load(); f == nil || !f.IsAt(path) || f.Close() != nil {
			t.Fatal("nobody holds the file at the path")
		}
	}
}
