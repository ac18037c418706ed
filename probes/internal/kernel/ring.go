package kernel

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// The layout of a record in the ring, from kernel/bpf/ringbuf.c.
const (
	headerBytes = unix.BPF_RINGBUF_HDR_SZ
	busy        = unix.BPF_RINGBUF_BUSY_BIT
	discarded   = unix.BPF_RINGBUF_DISCARD_BIT

	// largestRecord is more than any program reserves.
	largestRecord = 64 << 10
)

// Ring reads the records in place. The library's reader copies each one, and
// maps the ring twice over, which counts twice in the resident set.
type Ring struct {
	consumerPage, producerPages []byte
	consumer, producer          *uint64
	data                        []byte
	size                        uint64
	waiting                     *uint32
	tail                        uint64 // of the oldest record that is still needed in the ring
	spill                       spill

	poll   int
	waking sync.Mutex // guards alarm against close
	alarm  int
}

func openRing(ring *ebpf.Map, waiting *uint32) (*Ring, error) {
	r := &Ring{size: uint64(ring.MaxEntries()), waiting: waiting, poll: -1, alarm: -1}
	if err := r.open(ring.FD()); err != nil {
		r.close()
		return nil, fmt.Errorf("map the BPF ring: %w", err)
	}
	return r, nil
}

func (r *Ring) open(fd int) (err error) {
	page := os.Getpagesize()
	if r.consumerPage, err = unix.Mmap(fd, 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return err
	}
	// The data's first pages follow its last, so a record that wraps is in one piece.
	length := page + int(r.size+min(r.size, largestRecord))
	if r.producerPages, err = unix.Mmap(fd, int64(page), length, unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return err
	}
	r.consumer, r.producer, r.data = As[uint64](r.consumerPage), As[uint64](r.producerPages), r.producerPages[page:]

	if r.poll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	if r.alarm, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return err
	}
	// Edge-triggered, so that records which asked for no wakeup do not end a wait.
	edge := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}
	return errors.Join(unix.EpollCtl(r.poll, unix.EPOLL_CTL_ADD, fd, &edge), unix.EpollCtl(r.poll, unix.EPOLL_CTL_ADD, r.alarm, &edge))
}

// Drain calls read for each record that was in the ring when it began, in
// order. An urgent record that comes later ends the next [Ring.Wait].
func (r *Ring) Drain(read func(Record)) {
	atomic.StoreUint32(r.waiting, 1)
	// The programs read the consumer's position all the time, so it moves in steps.
	step, sinceStep := min(r.size/64, 64<<10), uint64(0)
	for end := atomic.LoadUint64(r.producer); r.tail-r.spill.bytes < end; {
		var entry []byte
		if r.spill.bytes > 0 {
			entry = r.spill.take()
		} else if entry = r.entry(); entry != nil {
			r.tail += uint64(len(entry))
		} else {
			runtime.Gosched()
			_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // its writer may be waiting for this CPU
			continue
		}
		if isAnnouncement(entry) {
			r.spill.credit += spillForEach
		}
		if header := *As[uint32](entry); header&discarded == 0 {
			read(entry[headerBytes : headerBytes+header])
		}
		if sinceStep += uint64(len(entry)); sinceStep >= step {
			r.makeRoom()
			atomic.StoreUint64(r.consumer, r.tail)
			sinceStep = 0
		}
	}
	atomic.StoreUint64(r.consumer, r.tail)
}

// entry returns the record at the tail with its header and padding, or nil if it is still being written.
func (r *Ring) entry() []byte {
	rest := r.data[r.tail&(r.size-1):]
	header := atomic.LoadUint32(As[uint32](rest))
	if header&busy != 0 {
		return nil
	}
	return rest[:entryBytes(header)]
}

func entryBytes(header uint32) uint64 { return (headerBytes + uint64(header&^discarded) + 7) &^ 7 }

// Wait sleeps until a program or [Ring.Wake] calls for the reader, or the time is up.
func (r *Ring) Wait(limit time.Duration) {
	// The call that took back this flag may have been for a record that has been read since.
	if atomic.LoadUint32(r.waiting) == 0 || r.spill.bytes > 0 {
		return
	}
	var events [2]unix.EpollEvent
	_, _ = unix.EpollWait(r.poll, events[:], int(max(limit, 0).Milliseconds())+1) // EINTR is an early end like any other
}

// Wake ends the present or the next [Ring.Wait]. Any goroutine may call it, at any time.
func (r *Ring) Wake() {
	r.waking.Lock()
	defer r.waking.Unlock()
	_, _ = unix.Write(r.alarm, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // fails only once the ring is closed
}

func (r *Ring) close() {
	r.waking.Lock()
	defer r.waking.Unlock()
	// Each of these fails only for what was never opened.
	_, _ = unix.Munmap(r.consumerPage), unix.Munmap(r.producerPages)
	_, _ = unix.Close(r.poll), unix.Close(r.alarm)
	r.consumerPage, r.producerPages, r.poll, r.alarm = nil, nil, -1, -1
}
