package kernel

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"qtrace/probes/internal/driver"
)

// BTFPath is where the kernel describes its types.
const BTFPath = "/sys/kernel/btf/vmlinux"

// ErrNoBTF says that it does not.
var ErrNoBTF = errors.New("this kernel has no BTF in " + BTFPath + "; " +
	"use one built with CONFIG_DEBUG_INFO_BTF, and in a container mount /sys")

// PageSize is that of this machine.
var PageSize = uint64(os.Getpagesize())

// Config fixes what the programs are built for.
type Config struct {
	Latency    bool
	EveryFault bool
	RingBytes  int
}

// Kernel is a set of BPF maps and the programs on them. It is for one goroutine
// at a time, but for [Ring.Wake].
type Kernel struct {
	pageArray *pageArray // once it has been looked for
	Ring      *Ring
	Filter    *Filter
	// Types caches the BTF of the kernel and its modules.
	Types *btf.Cache

	config   Config
	spec     *ebpf.CollectionSpec
	maps     *ebpf.Collection
	bss      []byte
	shared   *bpfSharedMemory
	commands *ebpf.Program

	casts      bool // the programs may read any address directly
	tracksDirt bool // the CPU writes to a clean page without a fault

	// The programs' clock read clockAt at the moment opened.
	opened  time.Time
	clockAt uint64

	begin, end  *ebpf.Program
	onSwitch    *ebpf.Program // nil if its group is missing
	closedCount uint64        // faults counted by events that are closed
	kprobes     atomic.Bool   // some hook is a kprobe

	core   driver.Core
	tables []*driver.Table // by their index in shared memory

	mu       sync.Mutex // hooks are loaded in parallel
	programs []*ebpf.Program
	hooks    []*hookRuns
	spares   *spares // nil if the kernel does not preempt itself

	groups, rdmaGroups []GroupState
}

// Open creates the maps. It hooks nothing, and is enough for running commands.
func Open(config Config) (*Kernel, error) {
	defer liftMemlock()()
	k := &Kernel{config: config, Types: btf.NewCache(), tables: []*driver.Table{nil}}
	if err := k.open(); err != nil {
		k.Close()
		return nil, blameOldKernel(err, neededFeatures)
	}
	return k, nil
}

func (k *Kernel) open() (err error) {
	// BTF is parsed while the maps are created.
	var typesErr error
	var parsing sync.WaitGroup
	parsing.Go(func() { _, typesErr = k.Types.Kernel() })
	err = k.createMaps()
	parsing.Wait()
	switch {
	case err != nil:
		return err
	case errors.Is(typesErr, ebpf.ErrNotSupported):
		return ErrNoBTF
	case typesErr != nil:
		return fmt.Errorf("read the kernel's BTF: %w", typesErr)
	}

	k.casts = k.allowsCasts()
	k.adapt(k.spec)
	if k.commands, err = k.load(bpfProgRunCommand); err != nil {
		return err
	}
	if outcome, err := k.run(CommandSelf, 0, 0, 0); err != nil {
		return err
	} else if outcome != OutcomeDone {
		return errors.New("this kernel keeps a thread's registers where qtrace cannot find them; use Linux 5.15 or later")
	}
	if err := k.setClock(); err != nil {
		return err
	}
	k.calibrate(k.shared.Task.Pgd)
	k.tracksDirt = format.readOnly != 0 && writesCleanPagesWithoutFault()
	return nil
}

func (k *Kernel) createMaps() (err error) {
	if k.spec, err = loadBpf(); err != nil {
		return err
	}
	k.spec.Maps[bpfMapRing].MaxEntries = uint32(k.config.RingBytes)
	// All its entries would take 9 MiB.
	if tracesIntoGrowingMaps() {
		k.spec.Maps[bpfMapThreads].Flags |= unix.BPF_F_NO_PREALLOC
	}
	variables := k.spec.Variables
	err = errors.Join(
		variables[bpfVarLatency].Set(k.config.Latency),
		variables[bpfVarEveryFault].Set(k.config.EveryFault),
		variables[bpfVarPageShift].Set(uint32(bits.TrailingZeros64(PageSize))),
		variables[bpfVarRingBytes].Set(uint64(k.config.RingBytes)))
	if err != nil {
		return err
	}
	withoutPrograms := *k.spec
	withoutPrograms.Programs = nil
	if k.maps, err = ebpf.NewCollectionWithOptions(&withoutPrograms, ebpf.CollectionOptions{Cache: k.Types}); err != nil {
		return fmt.Errorf("create BPF maps: %w", err)
	}
	k.releaseContents()

	shared := variables[bpfVarShared]
	bss := k.maps.Maps[shared.SectionName]
	if k.bss, err = unix.Mmap(bss.FD(), 0, int(bss.ValueSize()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return fmt.Errorf("map BPF memory: %w", err)
	}
	k.shared = As[bpfSharedMemory](k.bss[shared.Offset:])
	k.Filter = newFilter(k.bss[variables[bpfVarFilter].Offset:], k.bss[variables[bpfVarSharedSpaces].Offset:])
	k.Ring, err = openRing(k.maps.Maps[bpfMapRing], &k.shared.ReaderWaiting)
	return err
}

// Program returns a program's code, which a test may change before [Kernel.Hook].
func (k *Kernel) Program(name string) *ebpf.ProgramSpec { return k.spec.Programs[name] }

// load verifies one program.
func (k *Kernel) load(name string) (*ebpf.Program, error) { return k.loadSpec(k.spec.Programs[name]) }

func (k *Kernel) loadSpec(spec *ebpf.ProgramSpec) (*ebpf.Program, error) {
	loading <- struct{}{}
	defer func() { <-loading }()
	defer liftMemlock()()
	// Without this, relocation would parse the BTF of every module.
	types, err := k.Types.Kernel()
	if err != nil {
		return nil, err
	}
	loaded, err := ebpf.NewCollectionWithOptions(
		&ebpf.CollectionSpec{Maps: k.spec.Maps, Programs: map[string]*ebpf.ProgramSpec{spec.Name: spec}},
		ebpf.CollectionOptions{MapReplacements: k.maps.Maps, Cache: k.Types, Programs: ebpf.ProgramOptions{KernelTypes: types}})
	if err != nil {
		return nil, withReason(spec.Name, err)
	}
	defer loaded.Close()
	program := loaded.DetachProgram(spec.Name)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.programs = append(k.programs, program)
	return program, nil
}

// Close detaches and frees everything.
func (k *Kernel) Close() {
	detach(linksOf(k.Groups()))
	for _, program := range k.programs {
		_ = program.Close() // closing a descriptor frees it, whatever the result
	}
	if k.spares != nil {
		k.spares.close()
	}
	if k.Ring != nil {
		k.Ring.close()
	}
	if k.bss != nil {
		_ = unix.Munmap(k.bss) // it is a whole mapping
	}
	if k.maps != nil {
		k.maps.Close()
	}
	k.groups, k.rdmaGroups, k.programs, k.hooks, k.spares, k.bss, k.maps = nil, nil, nil, nil, nil, nil, nil
}

// WorkloadCgroup makes [Kernel.Discover] give the whole path of the cgroup that would name a pod or a job.
const WorkloadCgroup = ^uint64(0)

// Discover turns on a [Candidate] record for each process that starts to use RDMA, or else for each
// exec and exit. With the id of a cgroup, the records have the process's path from there.
func (k *Kernel) Discover(rdma bool, cgroupRoot uint64) {
	k.shared.CgroupRoot, k.shared.DiscoverRdma, k.shared.DiscoverExecs = cgroupRoot, rdma, !rdma
}

// SetAttaching says whether a thread that ends without its fault events counts in [Kernel.UncoveredThreads].
func (k *Kernel) SetAttaching(attaching bool) {
	var flag uint32
	if attaching {
		flag = 1
	}
	atomic.StoreUint32(&k.shared.Attaching, flag)
}

// UncoveredThreads counts the threads that began or ended without their fault events.
func (k *Kernel) UncoveredThreads() uint64 { return atomic.LoadUint64(&k.shared.UncoveredThreads) }
