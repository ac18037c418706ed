package kernel

import (
	"errors"
	"fmt"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"qtrace/internal/need"
)

func TestAnOldKernelIsNamedWithWhatItLacks(t *testing.T) {
	answer := func(err error) func() error { return func() error { return err } }
	old := []feature{{"loops", answer(nil)}, {"the ring", answer(ebpf.ErrNotSupported)}, {"runs", answer(fmt.Errorf("run: %w", ebpf.ErrNotSupported))}}
	refusal := &ebpf.VerifierError{Cause: unix.EACCES, Log: []string{"0: (85) call unknown#131"}}

	if got, want := blameOldKernel(refusal, old).Error(), "this kernel is too old: it lacks the ring, runs; use Linux 5.10 or later"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if err := blameOldKernel(unix.EPERM, old); !errors.Is(err, unix.EPERM) {
		t.Errorf("a lack of privileges became %q", err)
	}
	if err := blameOldKernel(refusal, old[:1]); !errors.Is(err, refusal) {
		t.Errorf("an error on a kernel that lacks nothing became %q", err)
	}
}

func TestThisKernelHasEveryFeature(t *testing.T) {
	need.Root(t)
	for _, f := range neededFeatures {
		if err := f.test(); err != nil {
			t.Errorf("%s: %v", f.name, err)
		}
	}
	k, err := Open(Config{RingBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	defer k.Close()
	// Folios came after pointer arguments.
	if k.sizeOf("folio") != 0 && !takesPointerArguments() {
		t.Error("the test for pointer arguments fails on a kernel that has them")
	}
	// Arenas came after casts, and need the same compiler.
	if k.sizeOf("bpf_arena") != 0 && !k.casts {
		t.Error("the test for casts fails on a kernel that has them")
	}
}
