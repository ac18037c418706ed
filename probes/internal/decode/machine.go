package decode

import (
	"qtrace/probes/internal/cluster"
	"qtrace/probes/internal/code"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// Machine is all that a [Decoder] learns other than from records. Package live
// answers from the kernel, /proc and /sys, and package capture from a saved run.
type Machine interface {
	// Now reads the clock that stamps the records.
	Now() uint64
	Abilities() Abilities
	// DefaultHugePage is the size of the pages of a MAP_HUGETLB mapping that names none.
	DefaultHugePage() uint64
	// OwnCgroup is that of the tracer, and so of its command.
	OwnCgroup() string
	// Place is [cluster.Namer.Place]. A pid of 0 is the tracer.
	Place(pid int, last cluster.Place) cluster.Place

	// Devices lists the RDMA devices.
	Devices() []string
	// DeviceOf names the device behind the number of a uverbs node, or returns "".
	DeviceOf(special uint32) string
	// SpecialOf returns the number of the uverbs node at a path, or 0.
	SpecialOf(path string) uint32
	// DeviceNode returns the NUMA node of a device, or -1.
	DeviceNode(name string) int

	// Describe interprets an object by the table with which it was read.
	Describe(raw *kernel.Object) Description
	// HasDriverTable reports whether such an object would now be read by a table of its own driver.
	HasDriverTable(id driver.ID, kind driver.ObjectType) bool

	// Identify finds the regular file at a path, from the root of the first process that has one, or of the tracer.
	Identify(pids []int, path string) (code.Identity, bool)
	// OpenImage returns nil for a file that cannot be found or read.
	OpenImage(file ImageFile) code.Image
	// Unwind is a [code.Unwinder] for the images of OpenImage.
	Unwind(regs image.Registers, stack []byte, locate code.Locator, pcs []uint64) (_ []uint64, cut bool)
	// ShareStacks calls [code.Files.ShareStacks], if there are programs to share them with.
	ShareStacks(files *code.Files)

	// Open returns nil for a process that has ended.
	Open(pid int) Process
}

// Abilities says what can be read on a machine.
type Abilities struct {
	PageTables   bool
	Objects      bool // the list of an open device's objects
	DeviceFaults bool // on on-demand memory
}

// Description is what a table makes of an object.
type Description struct {
	driver.Object
	HasTable    bool
	DriverTable bool // the table is its driver's, and not the one that all drivers share
}

// ImageFile says where to look for an ELF file.
type ImageFile struct {
	code.Identity
	// PIDs are the process that uses the file and its ancestors. The path is tried from their roots, then from the tracer's.
	PIDs []int
	// Either of these finds the file in the first process even if it has been deleted.
	Mapping    trace.Range
	Executable bool
	// DebugDirs, if not nil, is tried for its debug file before the roots are.
	DebugDirs *image.DebugDirs
}

// Process is a live process.
type Process interface {
	Close()
	// Names returns its command's name and its cgroup.
	Names() (comm, cgroup string)
	// Inspect fails if it is exiting.
	Inspect() (kernel.TaskFacts, error)
	// Usage returns the event without its header, or nil.
	Usage() *trace.Usage
	// Mappings takes [kernel.TaskFacts.Mm].
	Mappings(mm uint64) ([]proc.Mapping, error)
	// Read copies memory, and returns the part of buffer that it could fill.
	Read(address uint64, buffer []byte) []byte
	// Residency returns an event, without header and id, for each range of whole pages. It returns none if the process exits or execs meanwhile.
	Residency(ranges []trace.Range) []*trace.Residency
	// ComparePin holds a umem's scatter list against the page table. It returns nil if either cannot be read, or the umem is released meanwhile.
	ComparePin(umem uint64) *kernel.PinComparison
	// SendFrames asks for records of the page-table entries in a range, as far as it is near a pin.
	SendFrames(r trace.Range)

	// UverbsFiles lists its open devices, each once.
	UverbsFiles() []UverbsFile
	// Objects reads the objects of an open device, oldest first, and marks their memory as MarkBuffer does.
	Objects(file kernel.UverbsFile) ([]kernel.Object, error)
	// Object reads one of them again, and reports whether it still belongs to the device.
	Object(uobject uint64, file kernel.UverbsFile) (kernel.Object, bool)

	// MarkBuffer has every fault in a range reported with its stack.
	MarkBuffer(address, bytes uint64)
	// MarkProvider does the same for the faults of the code around an address.
	MarkProvider(address uint64)
	// ShareMarks gives it the marks, now and later, of another process with the same address space.
	ShareMarks(pid int)
	// MarkPinned has the frames of a range reported as those of a new pin are. It refuses a range that is too large.
	MarkPinned(r trace.Range) bool
}

// UverbsFile is an open device and its driver.
type UverbsFile struct {
	kernel.UverbsFile
	Driver driver.ID
}
