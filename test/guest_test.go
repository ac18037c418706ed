package test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"qtrace/test/guest"
)

// TestGuest checks the lab itself, since every RDMA test trusts it.
func TestGuest(t *testing.T) {
	l := bareLab(t, guest.Config{})

	got := l.try("uname -r; echo shared >file; echo warning >&2; exit 7")
	if want := (guest.Result{Stdout: l.Kernel.Release + "\n", Stderr: "warning\n", Status: 7}); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if text := string(l.read("file")); text != "shared\n" {
		t.Errorf("the host reads %q from the shared folder", text)
	}
	if links := l.run("realpath /sys/class/net/* | sed /virtual/d").Stdout; links != "" {
		t.Errorf("the guest has a network card:\n%s", links)
	}

	job := l.start(`read -r word; echo "$word $$"; exec sleep 1000`)
	job.Input("pid\n")
	job.await("pid " + strconv.Itoa(job.pid()))
	job.Signal(syscall.SIGTERM)
	if status := job.wait().Status; status != 128+int(syscall.SIGTERM) {
		t.Errorf("status after SIGTERM is %d", status)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := l.Run(ctx, "sleep 1000"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a command that outlives its context gives %v", err)
	}

	l.run("echo '<2>BUG: staged by TestGuest' >/dev/kmsg; sleep 0.2")
	if err := l.Oops(); err == nil || !strings.Contains(err.Error(), "staged") {
		t.Errorf("a BUG line in the kernel's log gives %v", err)
	}
}
