package probes

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// tryFaults has the probes count faults that this thread takes.
func (s *Session) tryFaults() Check {
	const name, pages = "faults", 16
	size := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, pages*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return broken(name, err)
	}
	defer func() { _ = unix.Munmap(memory) }()
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // it fails where there are no huge pages

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	events := s.kernel.NewEvents()
	defer events.Close()
	if _, err := events.Cover(unix.Gettid(), kernel.TaskFacts{}); err != nil {
		return broken(name, err)
	}
	for page := range pages {
		memory[page*size] = 1
	}
	seen, start := 0, uint64(uintptr(unsafe.Pointer(&memory[0])))
	s.emit = func(event trace.Event) {
		if fault, ok := event.(*trace.Fault); ok && fault.Address-start < uint64(len(memory)) {
			seen++
		}
	}
	s.drain()
	detail := fmt.Sprintf("the probes saw %d of %d trial faults", seen, pages)
	if seen != pages {
		return Check{name, Broken, detail, "try again with other tracers stopped"}
	}
	return healthy(name, detail)
}

// checkDevices has a check for each RDMA device.
func (s *Session) checkDevices() (checks []Check) {
	for _, node := range proc.UverbsNodes() {
		checks = append(checks, s.checkDevice(node))
	}
	if len(checks) > 0 {
		return checks
	}
	if devices := proc.Devices(); len(devices) > 0 {
		return []Check{{"rdma", Limited, "programs cannot open " + devices[0] + " without ib_uverbs", "modprobe ib_uverbs"}}
	}
	return []Check{healthy("rdma", "no device; verify and announced buffers need none")}
}

func (s *Session) checkDevice(node string) Check {
	device := proc.DeviceOf(proc.SpecialOf(node))
	limited := func(detail, remedy string) Check { return Check{"rdma", Limited, device + ": " + detail, remedy} }
	const giveTypes = "if its modules were built without BTF, give theirs with --btf DIR"
	for _, group := range s.kernel.Groups() {
		if group.RDMA && group.Err != nil {
			return limited(group.Sees+" cannot be seen without the hook group "+group.Name, groupRemedy)
		}
	}
	if !s.kernel.CanWalkObjects() {
		return limited("the types of ib_core and ib_uverbs are unknown, so only the pins of new queues are seen", giveTypes)
	}
	id, err := s.driverOf(node)
	if err != nil {
		return limited(err.Error(), "make the node available, as to a program that uses the device")
	}
	for _, problem := range s.rdma.problems {
		if problem.Driver == id {
			return limited("some rings cannot be told apart: "+problem.String(), giveTypes)
		}
	}
	if table := s.kernel.TableFor(id, driver.TypeQP); table == nil || table.Driver != id {
		return limited(fmt.Sprintf("no table or no BTF for its driver (%s), so its rings are listed as kind queue", id), giveTypes)
	}
	return healthy("rdma", fmt.Sprintf("%s: the rings of %s are named, by %s", device, id, s.kernel.Mechanism(kernel.GroupRDMAObjects)))
}

// driverOf opens a device, which creates nothing in it, and reads its driver from the open file.
func (s *Session) driverOf(node string) (driver.ID, error) {
	device, err := os.OpenFile(node, os.O_RDWR, 0)
	if err != nil {
		return driver.Any, err
	}
	defer func() { _ = device.Close() }()
	self, err := proc.Open(os.Getpid())
	if err != nil {
		return driver.Any, err
	}
	defer self.Close()
	for file := range s.kernel.UverbsFiles(kernel.Task(self.FD)) {
		if file.Special == proc.SpecialOf(node) {
			return s.kernel.Driver(file), nil
		}
	}
	return driver.Any, errors.New(node + " is the node of another device")
}
