package guest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"syscall"
	"time"

	"qtrace/test/guest/internal/wire"
)

// Config describes a guest. The zero value is 6.12 on amd64 with two CPUs and 3 GiB.
type Config struct {
	Series     Series
	Arch       Arch
	KernelArgs string // added to the kernel's command line, such as "preempt=full"
	CPUs       int
	MemoryMiB  int
	TwoNodes   bool // each of two CPUs has a NUMA node, with half of the memory
	// CountedTime makes the clock advance by a nanosecond for each instruction, whatever the host is doing. It rules out KVM.
	CountedTime bool
}

// Guest is a running guest. Its methods are safe for concurrent use.
type Guest struct {
	Kernel *Kernel
	// Root is the host's folder that the guest has as its root: "/" on amd64.
	Root string
	// Dir is a writable folder that has the same path and contents on both
	// sides. Commands start in it. Every other host file is cached by the guest
	// at its first use, so later changes to it may not be seen.
	Dir string

	scratch  string
	port     *os.File
	emulator *os.Process
	stopped  chan struct{} // closed once the emulator has ended
	stderr   bytes.Buffer  // the emulator's; read only after stopped

	sending  sync.Mutex
	requests *gob.Encoder

	mu          sync.Mutex
	jobs        map[int]*Job
	lastJob     int
	consoleSeen int
}

const setup = `set -e
ip -batch - <<END
link set lo up
link add lab type dummy
addr add 192.0.2.1/24 dev lab
link set lab up
END
rdma link add rxe0 type rxe netdev lab
mv standin.ko ib_peer.ko /run/
insmod /run/standin.ko`

// Boot starts a guest and returns when its devices are up. The stand-in driver
// is left at /run/standin.ko for tests that load it again, and /run/ib_peer.ko
// makes its mlx5 pin memory as under NVIDIA's OFED. The caller must
// Close the guest; it also ends with the calling process.
func Boot(config Config) (*Guest, error) {
	config.CPUs, config.MemoryMiB = cmp.Or(config.CPUs, 2), cmp.Or(config.MemoryMiB, 3072)
	kernel, err := FetchKernel(cmp.Or(config.Series, Linux612), cmp.Or(config.Arch, AMD64))
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "qtrace-guest-")
	if err != nil {
		return nil, err
	}
	g := &Guest{Kernel: kernel, Dir: filepath.Join(scratch, "shared"), scratch: scratch, jobs: map[int]*Job{}}
	if err := g.boot(config); err != nil {
		return nil, errors.Join(fmt.Errorf("boot %s: %w", kernel.Release, err), g.Close())
	}
	return g, nil
}

func (g *Guest) boot(config Config) error {
	standin, err := g.Kernel.Standin()
	if err != nil {
		return err
	}
	if g.Root = "/"; g.Kernel.Arch != AMD64 {
		if g.Root, err = arm64Root(); err != nil {
			return err
		}
	}
	if err := run(g.Dir, "cp", standin, filepath.Join(filepath.Dir(standin), "ib_peer.ko"), "."); err != nil {
		return err
	}
	initrd, err := writeInitrd(g.scratch, g.Kernel, g.Dir)
	if err != nil {
		return err
	}
	cmd, err := g.qemu(config, initrd)
	if err != nil {
		return err
	}
	if err := g.startEmulator(cmd); err != nil {
		return err
	}
	up := make(chan struct{})
	go g.receive(up)

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	select {
	case <-up:
		return g.mustRun(ctx, setup)
	case <-g.stopped:
		return g.stopReason()
	case <-ctx.Done():
		return fmt.Errorf("no answer from the agent; console:\n%s", g.console())
	}
}

func (g *Guest) startEmulator(cmd *exec.Cmd) error {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	g.port = os.NewFile(uintptr(pair[0]), "agent")
	g.requests = gob.NewEncoder(g.port)
	theirs := os.NewFile(uintptr(pair[1]), "emulator")
	defer func() { _ = theirs.Close() }()
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirs}, &g.stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	g.stopped = make(chan struct{})
	started := make(chan error)
	go func() {
		// Pdeathsig follows the parent thread, which must outlive the emulator.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(g.stopped)
		err := cmd.Start()
		g.emulator = cmd.Process
		started <- err
		if err == nil {
			_ = cmd.Wait() // stopReason has its output, which says more
		}
	}()
	return <-started
}

func (g *Guest) receive(up chan<- struct{}) {
	replies := gob.NewDecoder(g.port)
	for {
		var reply wire.Reply
		if replies.Decode(&reply) != nil {
			_ = g.emulator.Kill() // wakes everything that waits for a reply
			return
		}
		if reply.Job == 0 {
			close(up)
			continue
		}
		g.mu.Lock()
		job := g.jobs[reply.Job]
		if reply.Exited {
			delete(g.jobs, reply.Job)
		}
		g.mu.Unlock()
		if job != nil {
			job.update(reply)
		}
	}
}

// send drops its error: it fails only if the guest has stopped, and waiting
// for any job reports that.
func (g *Guest) send(request wire.Request) {
	g.sending.Lock()
	defer g.sending.Unlock()
	_ = g.requests.Encode(request)
}

func (g *Guest) mustRun(ctx context.Context, script string) error {
	result, err := g.Run(ctx, script)
	if err == nil && result.Status != 0 {
		return fmt.Errorf("%s\n%s", script, result)
	}
	return err
}

// Install copies a host program into the guest's RAM, on the PATH under its
// own name. This is the way to use a file that was built after the boot.
func (g *Guest) Install(ctx context.Context, path string) error {
	staged := filepath.Join(g.Dir, ".install", filepath.Base(path))
	if err := run(filepath.Dir(staged), "cp", path, staged); err != nil {
		return err
	}
	return g.mustRun(ctx, "exec install "+Quote(staged)+" "+wire.BinDir)
}

func (g *Guest) consolePath() string { return filepath.Join(g.scratch, "console") }

func (g *Guest) console() []byte {
	text, _ := os.ReadFile(g.consolePath()) // absent if the emulator never started
	return text
}

func (g *Guest) stopReason() error {
	console := g.console()
	return fmt.Errorf("the guest has stopped\n%s%s", g.stderr.Bytes(), console[max(0, len(console)-8192):])
}

// Running reports whether the guest is still up.
func (g *Guest) Running() bool {
	select {
	case <-g.stopped:
		return false
	default:
		return true
	}
}

var oops = regexp.MustCompile(`WARNING: (CPU|\S+:\d+ at )|BUG:|Oops|Kernel panic|general protection fault|kernel BUG at`)

// Oops returns an error with the kernel's messages if it has logged an oops,
// a BUG or a WARNING since the last call.
func (g *Guest) Oops() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	console := g.console()
	fresh := console[min(g.consoleSeen, len(console)):]
	g.consoleSeen = len(console)
	if oops.Match(fresh) {
		return fmt.Errorf("kernel %s logged:\n%s", g.Kernel.Release, fresh)
	}
	return nil
}

// Close ends the guest and removes Dir.
func (g *Guest) Close() error {
	if g.emulator != nil {
		_ = g.emulator.Kill() // it may have ended already
		<-g.stopped
	}
	if g.port != nil {
		_ = g.port.Close()
	}
	return os.RemoveAll(g.scratch)
}
