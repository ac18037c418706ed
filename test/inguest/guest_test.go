package inguest

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"syscall"
	"testing"
	"time"

	"qtrace/test/guest"
	"qtrace/test/harness"
)

// TestGuest checks the guest itself, since every RDMA test trusts it.
func TestGuest(t *testing.T) {
	g := harness.NewBareGuest(t, harness.AnyKernel)

	got := g.Try("uname -r; echo shared >file; echo warning >&2; exit 7")
	if want := (guest.Result{Stdout: g.Kernel.Release + "\n", Stderr: "warning\n", Status: 7}); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if text := string(g.Read("file")); text != "shared\n" {
		t.Errorf("the host reads %q from the shared folder", text)
	}
	if links := g.Run("realpath /sys/class/net/* | sed /virtual/d").Stdout; links != "" {
		t.Errorf("the guest has a network card:\n%s", links)
	}

	job := g.Start(`read -r word; echo "$word $$"; exec sleep infinity`)
	job.Input("pid\n")
	job.Await("pid " + strconv.Itoa(job.PID()))
	job.Signal(syscall.SIGTERM)
	if status := job.Wait().Status; status != 128+int(syscall.SIGTERM) {
		t.Errorf("status after SIGTERM is %d", status)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := g.Guest.Run(ctx, "sleep infinity"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a command that outlives its context gives %v", err)
	}

	g.Run("echo '<2>BUG: staged by TestGuest' >/dev/kmsg")
	harness.Eventually(t, func() error { return harness.Match(fmt.Sprint(g.Oops()), "staged") })
}
