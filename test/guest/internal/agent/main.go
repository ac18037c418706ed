// Agent is the guest's init. It mounts the host's folders and runs the host's
// commands until the host hangs up.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"qtrace/test/guest/internal/wire"
)

func main() {
	log.SetPrefix("agent: ")
	if len(os.Args) == 2 && os.Args[1] == "serve" {
		log.Fatal(serve())
	}
	if os.Getpid() != 1 {
		log.Fatal("runs only as the init of a test guest")
	}
	log.Print(supervise())
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
}

// supervise reaps orphans. Commands are children of a second process, so that
// their statuses are not reaped with them.
func supervise() error {
	if err := mountRoot(); err != nil {
		return err
	}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}); err != nil {
		return err
	}
	server, err := syscall.ForkExec("/proc/self/exe", []string{"agent", "serve"}, &syscall.ProcAttr{
		Env:   []string{"HOME=/root", "PATH=" + wire.BinDir + ":/usr/sbin:/usr/bin:/sbin:/bin"},
		Files: []uintptr{0, 1, 2},
	})
	if err != nil {
		return err
	}
	for {
		if pid, _ := unix.Wait4(-1, nil, 0, nil); pid == server {
			return fmt.Errorf("process %d, which serves the host, has ended", server)
		}
	}
}

func mountRoot() error {
	modules, err := filepath.Glob(filepath.Join("/", wire.ModulesDir, "*"))
	if err != nil {
		return err
	}
	for _, path := range modules {
		image, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		// Alternatives for other CPUs refuse to load, and nothing needs them.
		if err := unix.InitModule(image, ""); err != nil && err != unix.ENODEV {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	shared, err := os.ReadFile("/" + wire.SharedFile)
	if err != nil {
		return err
	}
	for _, dir := range []string{"/upper", "/work"} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}

	const ninep = "trans=virtio,msize=512000"
	for _, m := range []struct{ source, target, kind, options string }{
		{wire.RootTag, "/lower", "9p", ninep + ",cache=loose"},
		{"root", "/new", "overlay", "lowerdir=/lower,upperdir=/upper,workdir=/work"},
		{"proc", "/new/proc", "proc", ""},
		{"sys", "/new/sys", "sysfs", ""},
		{"dev", "/new/dev", "devtmpfs", ""},
		{"shm", "/new/dev/shm", "tmpfs", ""},
		{"pts", "/new/dev/pts", "devpts", ""},
		{"run", "/new/run", "tmpfs", "mode=755"},
		{"bin", "/new" + wire.BinDir, "tmpfs", "mode=755"},
		{"tracing", "/new/sys/kernel/tracing", "tracefs", ""},
		{"debug", "/new/sys/kernel/debug", "debugfs", ""},
		{"bpf", "/new/sys/fs/bpf", "bpf", ""},
		{"cgroup", "/new/sys/fs/cgroup", "cgroup2", ""},
		{wire.ModulesTag, "/new/lib/modules", "9p", ninep + ",cache=loose"},
		{wire.SharedTag, "/new" + string(shared), "9p", ninep},
	} {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, 0, m.options); err != nil {
			return fmt.Errorf("mount %s: %w", m.target, err)
		}
	}
	for name, target := range map[string]string{"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		if err := os.Symlink("/proc/self/"+target, "/new/dev/"+name); err != nil {
			return err
		}
	}

	// Without the move the guest would count as a chroot and be refused user namespaces.
	if err := os.Chdir("/new"); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return fmt.Errorf("move the root: %w", err)
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return os.Chdir(string(shared))
}
