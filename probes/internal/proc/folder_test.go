package proc

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestANameCannotForgeOtherFields(t *testing.T) {
	const name = ") S 1\nPPid: 1"
	sleep, err := exec.LookPath("sleep")
	must(t, err)
	link := filepath.Join(t.TempDir(), name)
	must(t, os.Symlink(sleep, link))
	child := &exec.Cmd{Path: link, Args: []string{"sleep", "100"}, Env: []string{"X=RDMAV_FORK_SAFE=1", "IBV_FORK_SAFE=0"}}
	must(t, child.Start())
	folder, err := Open(child.Process.Pid)
	must(t, err)
	defer folder.Close()
	forkSafe := folder.ForkSafe()
	must(t, child.Process.Kill())
	must(t, unix.Waitid(unix.P_PID, child.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil))

	status, _ := folder.Status()
	comm, faults := folder.Comm(), folder.Faults()
	var usage unix.Rusage
	_, err = unix.Wait4(child.Process.Pid, nil, 0, &usage)
	must(t, err)
	if comm != name || status.Parent != os.Getpid() || forkSafe || faults != uint64(usage.Minflt+usage.Majflt) {
		t.Errorf("got %q, %+v, fork-safe %t and %d faults; wait4 has %d", comm, status, forkSafe, faults, usage.Minflt+usage.Majflt)
	}
}

func TestOnlyTheExpectedRegularFileOpens(t *testing.T) {
	dir := t.TempDir()
	plain, fifo := filepath.Join(dir, "plain"), filepath.Join(dir, "fifo")
	must(t, os.WriteFile(plain, nil, 0o600))
	must(t, unix.Mkfifo(fifo, 0o600))
	var stat unix.Stat_t
	must(t, unix.Stat(plain, &stat))
	self, err := Open(os.Getpid())
	must(t, err)
	defer self.Close()
	for _, c := range []struct {
		path  string
		inode uint64
		opens bool
	}{{plain, stat.Ino, true}, {plain, stat.Ino + 1, false}, {fifo, AnyInode, false}, {"/dev/zero", AnyInode, false}, {"/proc/self/exe", AnyInode, false}} {
		file := self.OpenInRoot(c.path, c.inode)
		if (file != nil) != c.opens {
			t.Errorf("%s with inode %d: want it to open: %t", c.path, c.inode, c.opens)
		}
		_ = file.Close()
	}
}
