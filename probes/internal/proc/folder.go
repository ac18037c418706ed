// Package proc reads what /proc and /sys say of a process and of the host.
// What comes from a process is untrusted, so every read has a limit.
package proc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"qtrace/trace"
)

// Folder is the open folder of one thread. It cannot come to mean another
// thread when the id is used again.
type Folder struct {
	FD int
	ID int
}

// Open opens the folder of a process or of any thread.
func Open(id int) (Folder, error) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(id), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return Folder{fd, id}, err
}

// OpenLive opens the folder of a thread of the process that still has its
// memory and files, which the main thread gives up if it exits first.
func OpenLive(pid int) (Folder, error) {
	main, err := Open(pid)
	if err != nil || main.isLive() {
		return main, err
	}
	defer main.Close()
	for _, tid := range main.Threads() {
		if thread, err := Open(tid); err == nil {
			if thread.isLive() {
				return thread, nil
			}
			thread.Close()
		}
	}
	return Folder{-1, pid}, unix.ESRCH
}

// isLive goes by the size of the address space, which anyone may read.
func (f Folder) isLive() bool {
	statm := f.read("statm", 64)
	return len(statm) > 0 && statm[0] != '0'
}

// Close releases the folder.
func (f Folder) Close() { _ = unix.Close(f.FD) } // closing a descriptor frees it, whatever the result

func (f Folder) open(name string) (*os.File, error) {
	fd, err := unix.Openat(f.FD, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("/proc/%d/%s: %w", f.ID, name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// read returns the start of a file, or nothing.
func (f Folder) read(name string, limit int64) []byte {
	file, err := f.open(name)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(io.LimitReader(file, limit))
	return data
}

// valueOf returns the rest of the line that starts with label.
func valueOf(text []byte, label string) string {
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(label)); ok {
			return string(bytes.TrimSpace(rest))
		}
	}
	return ""
}

// leadingNumber reads the first word of text, and gives 0 if that is no number.
func leadingNumber(text string) uint64 {
	word, _, _ := strings.Cut(text, " ")
	number, _ := strconv.ParseUint(word, 10, 64)
	return number
}

// Status is a part of /proc/PID/status.
type Status struct {
	PID, Parent int // PID is the process's, in the folder of any of its threads
	PinnedBytes uint64
}

// Status reports false if the thread is gone.
func (f Folder) Status() (Status, bool) {
	text := f.read("status", 1<<20)
	return Status{
		PID:         int(leadingNumber(valueOf(text, "Tgid:"))),
		Parent:      int(leadingNumber(valueOf(text, "PPid:"))),
		PinnedBytes: leadingNumber(valueOf(text, "VmPin:")) << 10,
	}, len(text) > 0
}

// Faults returns the kernel's count for all the threads, past and present, of the process whose folder this is.
func (f Folder) Faults() uint64 {
	// Counted from the state, which follows a name that may hold anything.
	const minor, major = 7, 9
	stat := string(f.read("stat", 4<<10))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= major {
		return 0
	}
	return leadingNumber(fields[minor]) + leadingNumber(fields[major])
}

// Comm returns the thread's name.
func (f Folder) Comm() string { return strings.TrimSuffix(string(f.read("comm", 128)), "\n") }

// Cgroup returns the thread's group in cgroup v2, or failing that in the first hierarchy.
func (f Folder) Cgroup() string {
	text := f.read("cgroup", 64<<10)
	if group := valueOf(text, "0::"); group != "" {
		return group
	}
	line, _, _ := strings.Cut(string(text), "\n")
	fields := strings.SplitN(line, ":", 3)
	return fields[len(fields)-1]
}

// MemlockLimit returns the soft limit on locked and pinned memory.
func (f Folder) MemlockLimit() uint64 {
	limit := valueOf(f.read("limits", 8<<10), "Max locked memory")
	if strings.HasPrefix(limit, "unlimited") {
		return trace.Unlimited
	}
	return leadingNumber(limit)
}

// ForkSafe reports whether the process was started with libibverbs' fork protection turned on.
func (f Folder) ForkSafe() bool {
	for variable := range bytes.SplitSeq(f.read("environ", 2<<20), []byte{0}) {
		name, value, _ := bytes.Cut(variable, []byte("="))
		if (string(name) == "RDMAV_FORK_SAFE" || string(name) == "IBV_FORK_SAFE") && string(value) != "0" {
			return true
		}
	}
	return false
}

// Threads lists the threads of the process, oldest first.
func (f Folder) Threads() []int {
	dir, err := f.open("task")
	if err != nil {
		return nil
	}
	return numbersIn(dir)
}

// Processes lists the processes that /proc shows.
func Processes() []int {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	return numbersIn(dir)
}

// direntBuffers are large because between two reads, a thread that ends can hide another.
var direntBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func numbersIn(dir *os.File) (ids []int) {
	defer func() { _ = dir.Close() }()
	buffer, _ := direntBuffers.Get().(*[256 << 10]byte)
	defer direntBuffers.Put(buffer)
	for {
		n, err := unix.ReadDirent(int(dir.Fd()), buffer[:])
		if n <= 0 || err != nil {
			return ids
		}
		_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
		for _, name := range names {
			if id, err := strconv.Atoi(name); err == nil {
				ids = append(ids, id)
			}
		}
	}
}

// Check makes sure that the ids in /proc are those that this process's system calls take.
func Check() error {
	if self, err := os.Readlink("/proc/self"); err != nil || self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc is not that of this PID namespace; mount one, as unshare --mount-proc does")
	}
	return nil
}

// OpenThread opens the folder of a thread, if it is one of that process.
func OpenThread(pid, tid int) (Folder, error) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/task/"+strconv.Itoa(tid), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return Folder{fd, tid}, err
}

// ThreadsOf yields the folder of each thread of a process, open for that step alone.
func ThreadsOf(pid int) iter.Seq[Folder] {
	return func(yield func(Folder) bool) {
		main, err := Open(pid)
		if err != nil {
			return
		}
		defer main.Close()
		for _, tid := range main.Threads() {
			fd, err := unix.Openat(main.FD, "task/"+strconv.Itoa(tid), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			if err != nil {
				continue
			}
			thread := Folder{fd, tid}
			more := yield(thread)
			if thread.Close(); !more {
				return
			}
		}
	}
}
