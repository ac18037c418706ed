package alloctest

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A sampler has the kernel note the address and the callers of each fault that this
// thread takes in user mode. The methods start and stop do nothing on nil.
type sampler struct {
	fd   int
	ring []byte
}

// A sample is one fault.
type sample struct {
	address uintptr
	callers []uintptr // from the faulting instruction outwards
}

const (
	// ringBytes is half of what an ordinary user may lock for each CPU, by default.
	ringBytes  = 256 << 10
	maxCallers = 24
	// A sample has a header, the address, a length, a mark for user mode and the callers.
	maxSampleBytes = 8 * (4 + maxCallers)
)

func openSampler() (*sampler, error) {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_PAGE_FAULTS, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample: 1, Sample_type: unix.PERF_SAMPLE_ADDR | unix.PERF_SAMPLE_CALLCHAIN, Sample_max_stack: maxCallers,
		Bits: unix.PerfBitDisabled | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv | unix.PerfBitExcludeCallchainKernel,
	}
	fd, err := unix.PerfEventOpen(&attr, 0, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("perf_event_open: %w", err)
	}
	ring, err := unix.Mmap(fd, 0, int(pageSize)+ringBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		_ = unix.Close(fd) // nothing was written
		return nil, fmt.Errorf("map a perf event: %w", err)
	}
	return &sampler{fd, ring}, nil
}

func (s *sampler) start() { s.control(unix.PERF_EVENT_IOC_ENABLE) }
func (s *sampler) stop()  { s.control(unix.PERF_EVENT_IOC_DISABLE) }

// control has no error to return: without samples the faults are still counted.
func (s *sampler) control(request uintptr) {
	if s != nil {
		_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(s.fd), request, 0)
	}
}

func (s *sampler) close() {
	_, _ = unix.Munmap(s.ring), unix.Close(s.fd) // both are ours, and neither can fail
}

// written never wraps: no space is given back, so the kernel stops when the ring is full.
func (s *sampler) written() []byte {
	head := atomic.LoadUint64(&(*unix.PerfEventMmapPage)(unsafe.Pointer(&s.ring[0])).Data_head)
	return s.ring[pageSize:][:head]
}

func (s *sampler) overflowed() bool { return len(s.written()) >= ringBytes-maxSampleBytes }

func (s *sampler) samples() (samples []sample) {
	const lowestMark = 1<<64 + unix.PERF_CONTEXT_MAX
	order := binary.NativeEndian
	for rest := s.written(); len(rest) > 0; {
		record := rest[:order.Uint16(rest[6:])]
		if rest = rest[len(record):]; order.Uint32(record) != unix.PERF_RECORD_SAMPLE {
			continue
		}
		next := sample{address: uintptr(order.Uint64(record[8:]))}
		for chain := record[24:]; len(chain) > 0; chain = chain[8:] {
			if pc := order.Uint64(chain); pc < lowestMark {
				next.callers = append(next.callers, uintptr(pc))
			}
		}
		samples = append(samples, next)
	}
	return samples
}
