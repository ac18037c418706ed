package dca

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
	"qtrace/alloc/internal/memfd"
)

// A Table is the status table that posters share with whoever takes pages back,
// laid out as the hns driver's: a bitmap of the QPs that have pages, then a
// bitmap of locks. It is safe for concurrent use.
type Table struct {
	mu     sync.RWMutex // keeps Close from the other methods
	mem    []byte
	buffer *alloc.Buffer
	words  []uint64
}

// OpenTable maps the table of another process's pool; see [Pool.TableFile]. The
// file may be closed afterwards.
func OpenTable(file *os.File) (*Table, error) { return mapTable(file, false) }

// createTable returns the sealed file of a table for at least that many QPs.
func createTable(qps int) (*os.File, error) {
	const name = "dca-status"
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	file := os.NewFile(uintptr(fd), name)
	if err = memfd.Resize(fd, roundUp((2*qps+7)/8, os.Getpagesize())); err == nil {
		// Otherwise the other process could truncate it, and kill posters with SIGBUS.
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func mapTable(file *os.File, quiet bool) (*Table, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, fmt.Errorf("map status table: %w", err)
	}
	size := int(info.Size())
	if size == 0 || size%os.Getpagesize() != 0 {
		return nil, fmt.Errorf("map status table: %w: %s has %d bytes, not whole pages", alloc.ErrSize, file.Name(), size)
	}
	t := new(Table)
	if t.mem, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return nil, fmt.Errorf("map status table: %w", err)
	}
	if t.words, err = alloc.Entries[uint64](t.mem); err == nil {
		a := alloc.Allocator{Populate: true, Quiet: quiet}
		t.buffer, err = a.Adopt(alloc.Spec{Kind: alloc.DCAStatus}, t.mem)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(t.mem))
	}
	return t, nil
}

// Len returns how many QPs have a place in the table.
func (t *Table) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.words) / 2 * 64
}

// Attached reports whether the QP of that index has pages. It is false for an
// index outside the table.
func (t *Table) Attached(index int) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	s, ok := t.status(index)
	return ok && s.attached()
}

// Revoke takes a QP's pages from it, as the driver's worker does, and reports
// whether it did. It never waits. It does nothing if the QP is posting, has no
// pages or lies outside the table, or if idle, which runs while posts are locked
// out, returns false. The QP's next post gets a fresh ring.
func (t *Table) Revoke(index int, idle func() bool) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	s, ok := t.status(index)
	if !ok || !s.tryLock() {
		return false
	}
	defer s.unlock()
	if !s.attached() || !idle() {
		return false
	}
	s.setAttached(false)
	return true
}

// Close unmaps the table. A second Close is alloc.ErrFreed.
func (t *Table) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.buffer.Free(); err != nil {
		return err
	}
	t.words = nil
	return unix.Munmap(t.mem)
}

func (t *Table) status(index int) (status, bool) {
	half := len(t.words) / 2
	if index < 0 || index/64 >= half {
		return status{}, false
	}
	return status{buf: &t.words[index/64], sync: &t.words[half+index/64], bit: 1 << (index % 64)}, true
}

// status is one QP's two bits. The buffer bit changes only under the lock.
type status struct {
	buf, sync *uint64
	bit       uint64
}

func (s status) attached() bool { return atomic.LoadUint64(s.buf)&s.bit != 0 }

func (s status) setAttached(attached bool) {
	if attached {
		atomic.OrUint64(s.buf, s.bit)
	} else {
		atomic.AndUint64(s.buf, ^s.bit)
	}
}

func (s status) tryLock() bool { return atomic.OrUint64(s.sync, s.bit)&s.bit == 0 }

func (s status) unlock() { atomic.AndUint64(s.sync, ^s.bit) }

// lockTimeout bounds the wait for a holder that may have died with its process.
var lockTimeout = 5 * time.Second

// lock waits for the bit. The hns provider gives up after twelve tries and posts
// anyway, and so can be told "already attached" just before its pages are freed.
func (s status) lock() error {
	const yields = 64
	deadline := time.Now().Add(lockTimeout)
	for try := 0; !s.tryLock(); try++ {
		switch {
		case try < yields:
			runtime.Gosched()
		case time.Now().After(deadline):
			return fmt.Errorf("%w for %v", ErrLocked, lockTimeout)
		default:
			time.Sleep(50 * time.Microsecond)
		}
	}
	return nil
}
