package outfile

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// QueueBytes is how far a reader may fall behind a running trace.
	QueueBytes = 32 << 20
	// Patience is how long a reader may take nothing once qtrace has been told to end.
	Patience = 2 * time.Second
	// pipeBuf is the most that a pipe takes whole or not at all, so what was lost is known exactly.
	pipeBuf = 4096
)

// StalledError says what was not written, since qtrace had to end and its reader did not read.
type StalledError struct{ Bytes, Lines uint64 }

func (*StalledError) Error() string { return "its reader stopped reading, so it is cut short" }

// A queue holds what a reader has yet to take, and writes it on a goroutine.
type queue struct {
	size atomic.Int64 // of pending; it is read for every event

	mu       sync.Mutex
	changed  sync.Cond
	pending  []piece // the first is being written
	writing  bool
	err      error     // of a write; it sticks
	progress time.Time // when the write in hand began
	ended    time.Time // zero until qtrace is told to end
	waiting  int
	giveUp   bool
}

type piece struct {
	to   io.Writer
	data []byte
}

func newQueue() *queue {
	q := new(queue)
	q.changed.L = &q.mu
	return q
}

func (q *queue) full() bool { return q.size.Load() >= QueueBytes }

func (q *queue) failure() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.err
}

func (q *queue) add(to io.Writer, data []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return 0, q.err
	}
	for rest := bytes.Clone(data); len(rest) > 0; {
		n := min(len(rest), pipeBuf)
		// With whole lines, none is cut by a loss or by another writer of the pipe.
		if end := bytes.LastIndexByte(rest[:n], '\n'); end >= 0 && n < len(rest) {
			n = end + 1
		}
		q.pending, rest = append(q.pending, piece{to, rest[:n]}), rest[n:]
	}
	q.size.Add(int64(len(data)))
	if !q.writing && len(q.pending) > 0 {
		q.writing, q.progress = true, time.Now()
		go q.write()
	}
	return len(data), nil
}

func (q *queue) write() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.pending) > 0 {
		next := q.pending[0]
		q.mu.Unlock()
		_, err := next.to.Write(next.data)
		q.mu.Lock()
		// A wait that gave up meanwhile has taken the piece off, and others may have come.
		if len(q.pending) > 0 && &q.pending[0].data[0] == &next.data[0] {
			q.pending[0], q.pending = piece{}, q.pending[1:]
			q.size.Add(-int64(len(next.data)))
			if q.err = err; err != nil {
				_ = q.discard() // err says why
			}
		}
		q.progress = time.Now()
	}
	q.writing = false
	q.changed.Broadcast()
}

func (q *queue) discard() *StalledError {
	var lost StalledError
	for _, p := range q.pending {
		lost.Bytes += uint64(len(p.data))
		lost.Lines += uint64(bytes.Count(p.data, []byte("\n")))
	}
	q.pending = nil
	q.size.Store(0)
	return &lost
}

func (q *queue) end() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ended.IsZero() {
		q.ended = time.Now()
	}
	// One Ctrl-C can arrive twice at once, from the terminal and through sudo.
	q.giveUp = q.waiting > 0 && time.Since(q.ended) > Patience
	q.changed.Broadcast()
}

// wait returns when the queue is empty, or empties it when its reader's time is up.
func (q *queue) wait() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting++
	defer func() { q.waiting, q.giveUp = q.waiting-1, false }()
	for len(q.pending) > 0 {
		if q.ended.IsZero() {
			q.changed.Wait()
			continue
		}
		left := Patience - min(time.Since(q.ended), time.Since(q.progress))
		if left <= 0 || q.giveUp {
			return q.discard()
		}
		timer := time.AfterFunc(left, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.changed.Broadcast()
		})
		q.changed.Wait()
		timer.Stop()
	}
	return q.err
}
