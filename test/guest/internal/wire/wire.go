// Package wire is what the host and the guest's agent say to each other, as
// gob streams over a virtio serial port.
package wire

import "syscall"

// Paths in the initial RAM disk.
const (
	ModulesDir = "modules"   // loaded in the order of their names
	SharedFile = "sharedDir" // holds the path of the shared folder
)

// Mount tags of the host's folders.
const (
	RootTag    = "root"
	ModulesTag = "modules"
	SharedTag  = "shared"
)

// BinDir is first on every command's PATH, and is in the guest's RAM.
const BinDir = "/run/bin"

// Request starts a job if Script is set, and otherwise acts on one.
type Request struct {
	Job    int
	Script string
	Stdin  []byte
	EOF    bool           // close standard input
	Signal syscall.Signal // sent to the job's first process
	Kill   bool           // kill the job's process group
}

// Reply tells of a job. The agent's first reply has job 0 and says that it is up.
type Reply struct {
	Job            int
	PID            int
	Stdout, Stderr []byte
	Exited         bool
	Status         int
}
