package dca

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/alloc"
)

const workerEnv = "DCA_TEST_WORKER"

func TestMain(m *testing.M) {
	if os.Getenv(workerEnv) != "" {
		if err := worker(); err != nil {
			panic(err)
		}
		return
	}
	os.Exit(m.Run())
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func newPool(tb testing.TB, config Config) *Pool {
	tb.Helper()
	p, err := NewPool(config)
	must(tb, err)
	tb.Cleanup(func() { must(tb, p.Close()) })
	return p
}

func newQP(tb testing.TB, p *Pool, size int) *QP {
	tb.Helper()
	q, err := p.NewQP(size)
	must(tb, err)
	tb.Cleanup(func() {
		if err := q.Close(); !errors.Is(err, alloc.ErrFreed) {
			must(tb, err)
		}
	})
	return q
}

// post reports whether the ring was fresh.
func post(t *testing.T, q *QP) (fresh bool) {
	t.Helper()
	must(t, q.Post(func(r *Ring) { fresh = r.Fresh() }))
	return fresh
}

func TestPoolGrowsAndShrinksWithinLimits(t *testing.T) {
	unit := 4 * os.Getpagesize()
	p := newPool(t, Config{Unit: unit, Min: unit, Max: 3 * unit})
	want := func(units, free int) {
		t.Helper()
		if s := p.Stats(); s.Bytes != units*unit || s.FreeBytes != free*unit {
			t.Fatalf("got %+v, want %d units of %d bytes, %d free", s, units, unit, free)
		}
	}
	small, large, late := newQP(t, p, unit), newQP(t, p, 2*unit), newQP(t, p, unit)
	want(1, 1)
	post(t, small)
	want(1, 0)
	post(t, large)
	want(3, 0)
	wantErr(t, late.Post(func(*Ring) { t.Error("posted without pages") }), ErrFull)

	large.Detach()
	want(3, 0)
	must(t, p.Reclaim())
	want(3, 2) // freeing that chunk would leave less than Min
	post(t, late)
	small.Detach()
	late.Detach()
	must(t, p.Reclaim())
	want(1, 1)
}

func TestDetach(t *testing.T) {
	p := newPool(t, Config{})
	q := newQP(t, p, 3*PageBytes)
	if !post(t, q) || post(t, q) {
		t.Fatal("only the first post is fresh")
	}
	q.Detach()
	post(t, q)
	must(t, p.Reclaim())
	if post(t, q) {
		t.Fatal("a post after Detach did not keep the pages")
	}
	must(t, q.Post(func(*Ring) {
		q.Detach()
		must(t, p.Reclaim())
		if p.Stats().Bytes == 0 {
			t.Fatal("pages were taken during a post")
		}
	}))
	must(t, p.Reclaim())
	if p.Stats().Bytes != 0 || !post(t, q) {
		t.Fatal("an idle QP kept its pages")
	}
}

func TestRingAt(t *testing.T) {
	q := newQP(t, newPool(t, Config{}), PageBytes+1)
	must(t, q.Post(func(r *Ring) {
		for offset, want := range map[int]int{-1: 0, 0: PageBytes, PageBytes - 1: 1, PageBytes + 96: 4000, 2 * PageBytes: 0} {
			if got := len(r.At(offset)); got != want {
				t.Errorf("At(%d) has %d bytes, want %d", offset, got, want)
			}
		}
	}))
}

func TestAttachedPostsAreFree(t *testing.T) {
	p := newPool(t, Config{})
	q := newQP(t, p, PageBytes)
	post(t, q)
	n := byte(0)
	allocs := testing.AllocsPerRun(1000, func() {
		_ = q.Post(func(r *Ring) { n++; r.At(0)[0] = n })
	})
	if slow := p.Stats().SlowPosts; allocs != 0 || slow != 1 {
		t.Fatalf("%v allocations a post and %d slow posts, want 0 and 1", allocs, slow)
	}
}

// The file is read with pread, so the witness shares no code with Table.
func TestTableLayout(t *testing.T) {
	p := newPool(t, Config{})
	var q *QP
	for range 71 {
		q = newQP(t, p, PageBytes)
	}
	got, want := make([]byte, os.Getpagesize()), make([]byte, os.Getpagesize())
	check := func() {
		t.Helper()
		_, err := p.TableFile().ReadAt(got, 0)
		must(t, err)
		if !bytes.Equal(got, want) {
			t.Fatal("the table holds other bits than those of index 70")
		}
	}
	binary.NativeEndian.PutUint64(want[8:], 1<<6)
	binary.NativeEndian.PutUint64(want[len(want)/2+8:], 1<<6)
	must(t, q.Post(func(*Ring) { check() }))
	clear(want[len(want)/2:])
	check()
	must(t, q.Close())
	clear(want)
	check()
	if p.TableFile().Truncate(0) == nil {
		t.Fatal("the table can be truncated")
	}
}

func TestIndexesPastTheEnd(t *testing.T) {
	p := newPool(t, Config{})
	table, err := OpenTable(p.TableFile())
	must(t, err)
	if table.Len() != 4*os.Getpagesize() {
		t.Fatalf("a page holds %d QPs", table.Len())
	}
	var qps []*QP
	for range table.Len() + 1 {
		qps = append(qps, newQP(t, p, PageBytes))
	}
	last, past := qps[table.Len()-1], qps[table.Len()]
	for range 10 {
		post(t, last)
		post(t, past)
	}
	if slow := p.Stats().SlowPosts; slow != 11 {
		t.Errorf("%d slow posts, want 1 within the table and 10 past it", slow)
	}
	if !table.Attached(last.Index()) || post(t, past) {
		t.Error("a QP lost its pages")
	}
	for _, index := range []int{-1, past.Index(), past.Index() + 63, 1 << 40} {
		if table.Attached(index) || table.Revoke(index, func() bool { return true }) {
			t.Errorf("index %d is in the table", index)
		}
	}
	past.Detach()
	must(t, p.Reclaim())
	if !post(t, past) {
		t.Error("a QP past the end was not reclaimed")
	}

	for _, i := range []int{9, 3, 5} {
		must(t, qps[i].Close())
	}
	for _, want := range []int{3, 5, 9, len(qps)} {
		if got := newQP(t, p, 1).Index(); got != want {
			t.Errorf("got index %d, want the lowest free, %d", got, want)
		}
	}
	must(t, table.Close())
	wantErr(t, table.Close(), alloc.ErrFreed)
	if table.Attached(last.Index()) {
		t.Error("a closed table still answers")
	}
}

// The hns provider posts without the lock after twelve tries, and then clears it.
func TestPosterWaitsForTheLockAndLeavesItAlone(t *testing.T) {
	defer func(d time.Duration) { lockTimeout = d }(lockTimeout)
	lockTimeout = 20 * time.Millisecond
	p := newPool(t, Config{})
	q := newQP(t, p, PageBytes)
	post(t, q)
	revoked := p.table.Revoke(q.Index(), func() bool {
		wantErr(t, q.Post(func(*Ring) { t.Error("posted on pages that are being freed") }), ErrLocked)
		if q.status.tryLock() {
			t.Error("the poster cleared a bit that it had not set")
		}
		return true
	})
	if !revoked || !post(t, q) {
		t.Fatal("no fresh ring after Revoke")
	}
}

func TestPanicInPostReleasesTheLock(t *testing.T) {
	q := newQP(t, newPool(t, Config{}), PageBytes)
	for range 2 { // the slow path, then the fast
		func() {
			defer func() { _ = recover() }()
			_ = q.Post(func(*Ring) { panic("in the post") })
		}()
	}
	post(t, q)
}

func TestBadInput(t *testing.T) {
	for _, c := range []struct {
		config Config
		want   error
	}{
		{Config{Unit: -1}, alloc.ErrSize},
		{Config{Max: 1 << 62}, alloc.ErrSize},
		{Config{Capacity: -2}, alloc.ErrSize},
		{Config{Min: 1 << 24, Max: 1 << 20}, alloc.ErrConfig},
		{Config{Min: 1 << 48}, alloc.ErrNoMemory},
	} {
		_, err := NewPool(c.config)
		wantErr(t, err, c.want)
	}
	p, err := NewPool(Config{Max: 1 << 20})
	must(t, err)
	_, err = p.NewQP(0)
	wantErr(t, err, alloc.ErrSize)
	_, err = p.NewQP(1 << 21)
	wantErr(t, err, ErrFull)
	q := newQP(t, p, 1)
	post(t, q)
	wantErr(t, p.Close(), alloc.ErrBusy)
	must(t, q.Close())
	must(t, p.Close())
	wantErr(t, p.Close(), alloc.ErrFreed)
	wantErr(t, q.Post(func(*Ring) {}), alloc.ErrFreed)
	_, err = p.NewQP(1)
	wantErr(t, err, alloc.ErrFreed)

	empty, err := os.Create(t.TempDir() + "/table")
	must(t, err)
	_, err = OpenTable(empty)
	wantErr(t, err, alloc.ErrSize)
	must(t, empty.Close())
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	if bytes.Contains(maps, []byte("dca-status")) {
		t.Error("a table is still mapped")
	}
}

// Each QP stamps its pages, and finds the stamp intact unless the ring is fresh.
func TestNoPageHasTwoOwners(t *testing.T) {
	const pages = 3
	for _, qps := range []int{0, NoTable} {
		p := newPool(t, Config{Capacity: qps, Unit: 1})
		var wg sync.WaitGroup
		for id := range byte(8) {
			q := newQP(t, p, pages*PageBytes)
			write := func(r *Ring) {
				for i := range pages {
					mem := r.At(i * PageBytes)
					if !r.Fresh() && mem[0] != id {
						t.Errorf("QP %d finds the stamp of QP %d", id, mem[0])
					}
					mem[0] = id
				}
			}
			for range 2 {
				wg.Go(func() {
					for i := range 500 {
						err := q.Post(write)
						if i%3 == 0 {
							q.Detach()
							err = errors.Join(err, p.Reclaim())
						}
						if err != nil {
							t.Error(err)
						}
					}
				})
			}
		}
		wg.Wait()
	}
}

const (
	posters     = 4
	revocations = 300
)

// A tally is one QP's part of a second shared file. Its fields are written
// without atomics, by both processes, under the QP's lock alone.
type tally struct{ holder, entries, posts, revocations uint64 }

// enter yields inside the critical section, to invite the other process in.
func (c *tally) enter(who uint64) (alone bool) {
	alone = c.holder == 0
	c.holder = who
	entries := c.entries
	runtime.Gosched()
	alone = alone && c.holder == who
	c.entries, c.holder = entries+1, 0
	return alone
}

func mapTallies(file *os.File) ([]tally, error) {
	mem, err := unix.Mmap(int(file.Fd()), 0, PageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return alloc.Entries[tally](mem)
}

// yield lets the other process run, even on one CPU.
func yield() { _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// worker plays the driver, in a process of its own.
func worker() error {
	table, err := OpenTable(os.NewFile(3, "table"))
	if err != nil {
		return err
	}
	tallies, err := mapTallies(os.NewFile(4, "tallies"))
	if err != nil {
		return err
	}
	go func() { // the parent holds standard input open
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	for done := 0; done < revocations; {
		for i := range posters {
			if table.Revoke(i, func() bool {
				if !tallies[i].enter(2) {
					err = errors.New("revoked during a post")
				}
				tallies[i].revocations++
				return true
			}) {
				done++
			}
		}
		yield()
	}
	return errors.Join(err, table.Close())
}

func TestTableSharedBetweenProcesses(t *testing.T) {
	p := newPool(t, Config{})
	file, err := os.Create(t.TempDir() + "/tallies")
	must(t, err)
	defer func() { must(t, file.Close()) }()
	must(t, file.Truncate(PageBytes))
	tallies, err := mapTallies(file)
	must(t, err)

	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), workerEnv+"=1")
	cmd.ExtraFiles, cmd.Stderr = []*os.File{p.TableFile(), file}, os.Stderr
	_, err = cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())

	stop := make(chan struct{})
	var wg sync.WaitGroup
	for range posters {
		q := newQP(t, p, PageBytes)
		c := &tallies[q.Index()]
		var fresh uint64
		write := func(r *Ring) {
			if r.Fresh() {
				fresh++
			}
			if !c.enter(1) || !p.table.Attached(q.Index()) || fresh != c.revocations+1 {
				t.Errorf("QP %d posted on revoked pages: %d fresh rings, %+v", q.Index(), fresh, *c)
			}
			c.posts++
		}
		wg.Go(func() {
			for !t.Failed() {
				select {
				case <-stop:
					return
				default:
				}
				if err := errors.Join(q.Post(write), p.Reclaim()); err != nil {
					t.Error(err)
				}
				yield()
			}
			_ = cmd.Process.Kill()
		})
	}
	err = cmd.Wait()
	close(stop)
	wg.Wait()
	must(t, err)
	for i, c := range tallies[:posters] {
		if c.entries != c.posts+c.revocations {
			t.Errorf("QP %d lost an update: %+v", i, c)
		}
	}
}
