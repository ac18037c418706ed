// Package entry reads what a program was started with, before Go changes it.
//
// The runtime replaces most ignored signals with its handler, and unblocks some,
// before any Go code runs. So a program is linked to begin in this package:
//
//	go build -ldflags=-E=qtrace/probes/internal/entry.start
//
// Without that, the state is read when this package is initialized. It must
// import nothing, so that this is before package syscall raises the limit on open files.
package entry

// LastSignal is the highest number of a signal.
const LastSignal = 64

// Action is the kernel's struct sigaction.
type Action struct{ Handler, Flags, Restorer, Mask uintptr }

// State is a part of what exec keeps. The assembly fills it in.
type State struct {
	Actions   [LastSignal + 1]Action
	Blocked   uint64
	FileLimit [2]uint64 // soft and hard
}

// Original must not be changed.
var Original State

// Late says that the runtime had already changed the signals when Original was read.
var Late bool

func init() {
	if Late = Original.FileLimit[1] == 0; Late {
		save()
	}
}

// save fills in Original. It needs no runtime.
func save()

// start calls save, and goes on to where a Go program usually begins.
func start() //nolint:unused // the linker's -E names it
