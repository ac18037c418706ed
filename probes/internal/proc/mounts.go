package proc

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/vfork"
)

// CopierName is the name of the short-lived child of [Folder.OpenInCopy].
const CopierName = "qtrace-mounts"

// View is where the paths of a process lead.
type View struct {
	Namespace string
	Root      string // "/" unless it has called chroot
}

// View reports false if the process has ended or may not be inspected.
func (f Folder) View() (View, bool) {
	view := View{f.link("ns/mnt"), f.link("root")}
	return view, view.Namespace != "" && view.Root != ""
}

func (f Folder) link(name string) string {
	var target [unix.PathMax]byte
	n, _ := unix.Readlinkat(f.FD, name, target[:])
	return string(target[:max(n, 0)])
}

// RootDevice is the device of this process's root, as mappings give it. On btrfs, stat gives another.
var RootDevice = sync.OnceValue(func() (device uint32) {
	for line := range strings.Lines(Setting("/proc/self/mountinfo")) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[4] == "/" {
			major, minor, _ := strings.Cut(fields[2], ":")
			device = deviceNumber(leadingNumber(major), leadingNumber(minor))
		}
	}
	return device
})

// DeviceOfStat converts the device of a stat to the number that mappings give.
func DeviceOfStat(stat *unix.Stat_t) uint32 {
	return deviceNumber(uint64(unix.Major(stat.Dev)), uint64(unix.Minor(stat.Dev)))
}

// HasCapability reports whether this process holds a capability in its user namespace.
func HasCapability(capability uint) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// OpenInCopy opens a path below root, in a private copy of the process's mount
// namespace. umount fails while anything refers to the mount itself, even a path
// lookup, and does not look at copies. The copy is gone when this returns, but
// for the mount of the file.
func (f Folder) OpenInCopy(root, path string, inode uint64) *os.File {
	var enter []int
	defer func() {
		for _, namespace := range enter {
			_ = unix.Close(namespace) // closing a descriptor frees it, whatever the result
		}
	}()
	privileged := HasCapability(unix.CAP_SYS_ADMIN)
	namespaces, unshare := []string{"ns/mnt"}, uintptr(unix.CLONE_NEWNS)
	switch own, _ := os.Readlink("/proc/self/ns/mnt"); {
	case own == f.link("ns/mnt"):
		if namespaces = nil; !privileged {
			unshare |= unix.CLONE_NEWUSER
		}
	case !privileged:
		namespaces = []string{"ns/user", "ns/mnt"} // this works if our user made them
	}
	for _, name := range namespaces {
		namespace, err := unix.Openat(f.FD, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil
		}
		enter = append(enter, namespace)
	}
	if !privileged {
		restore, err := forbidPtrace()
		if err != nil {
			return nil
		}
		defer restore()
	}

	var script vfork.Script
	script.Add(unix.SYS_PRCTL, unix.PR_SET_NAME, script.Text(CopierName))
	for _, namespace := range enter {
		script.Add(unix.SYS_SETNS, uintptr(namespace))
	}
	script.Add(unix.SYS_UNSHARE, unshare)
	// An umount would propagate to a shared copy, and find that busy.
	script.Add(unix.SYS_MOUNT, 0, script.Text("/"), 0, unix.MS_REC|unix.MS_PRIVATE)
	script.Add(unix.SYS_CHDIR, script.Text(root))
	here, how := unix.AT_FDCWD, inRoot(0)
	script.Add(unix.SYS_OPENAT2, uintptr(here), script.Text(path), vfork.Address(&script, how), unix.SizeofOpenHow)
	pid, err := script.Run(unix.CLONE_FILES)
	if err != nil {
		return nil
	}
	vfork.Reap(pid)
	if script.Result() == 0 { // it was killed
		return nil
	}
	return reopen(script.Result(), nil, inode)
}

// forbidPtrace protects the memory that a child in a user namespace shares with
// this process. Any process of the namespace's owner could otherwise trace that child.
func forbidPtrace() (restore func(), err error) {
	dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	if err != nil || dumpable != 1 {
		return func() {}, err
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("forbid ptrace: %w", err)
	}
	return func() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) }, nil // it has just worked
}
