package kernel

import (
	"sync"
	gosyscall "syscall"

	"golang.org/x/sys/unix"
)

var memlock struct {
	sync.Mutex
	users  int
	before unix.Rlimit
}

// liftMemlock raises RLIMIT_MEMLOCK as far as it may, until the function that it
// returns is called. Before Linux 5.11 maps and programs are charged to that limit.
// No child is started meanwhile, since the limit also decides what it can register.
func liftMemlock() (restore func()) {
	memlock.Lock()
	defer memlock.Unlock()
	if memlock.users++; memlock.users == 1 {
		gosyscall.ForkLock.RLock()
		_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &memlock.before) // it fails only for an unknown limit
		if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}) != nil {
			_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: memlock.before.Max, Max: memlock.before.Max}) // anyone may
		}
	}
	return func() {
		memlock.Lock()
		defer memlock.Unlock()
		if memlock.users--; memlock.users == 0 {
			_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &memlock.before) // anyone may lower it
			gosyscall.ForkLock.RUnlock()
		}
	}
}

// MemlockMayBeTooLow reports whether the kernel is of an age to charge BPF memory
// to RLIMIT_MEMLOCK, and this process cannot lift that limit.
func MemlockMayBeTooLow() bool {
	defer liftMemlock()()
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && limit.Cur != unix.RLIM_INFINITY && !takesPointerArguments()
}
