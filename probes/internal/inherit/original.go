// Package inherit starts a command with what this process was itself started
// with, as env would. The Go runtime changes much of that before main runs: it
// handles ignored signals, unblocks others, raises the limit on open files, drops
// repeated variables, and opens /dev/null on a closed standard descriptor.
package inherit

import (
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/entry"
)

const (
	sigsetBytes = 8
	sigIgnore   = 1 // SIG_IGN
)

// These are read before main can change them.
var (
	environAtStart   = os.Environ()
	fileLimitAtStart = currentFileLimit()
	nullAtStart      = [...]bool{isNull(0), isNull(1), isNull(2)}
)

// isIgnored reports whether a signal was ignored when the program began, or is now.
func isIgnored(signal uintptr) bool {
	var now entry.Action
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&now)), sigsetBytes, 0, 0) // the signal is valid
	return original().Actions[signal].Handler == sigIgnore || now.Handler == sigIgnore
}

func currentFileLimit() (limit unix.Rlimit) {
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only for a bad pointer
	return limit
}

// fileLimit returns the limit on open files as exec gave it, unless the program has changed it since.
func fileLimit() unix.Rlimit {
	if now := currentFileLimit(); now != fileLimitAtStart {
		return now
	}
	return unix.Rlimit{Cur: original().FileLimit[0], Max: original().FileLimit[1]}
}

// environ does the same for the environment.
func environ() []string {
	now := os.Environ()
	block, err := os.ReadFile("/proc/self/environ")
	if err != nil || !slices.Equal(now, environAtStart) {
		return now
	}
	variables := strings.Split(string(block), "\x00")
	variables = variables[:len(variables)-1]
	// A package that was initialized earlier may have set a variable.
	if slices.ContainsFunc(now, func(variable string) bool { return !slices.Contains(variables, variable) }) {
		return now
	}
	return variables
}

// isNull reports whether a descriptor is /dev/null, opened as the runtime opens it.
func isNull(fd int) bool {
	var stat unix.Stat_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_ACCMODE == unix.O_RDWR &&
		unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3)
}
