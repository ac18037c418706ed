// Package outfile opens the files that qtrace writes. It keeps two writers off
// one regular file, and keeps a reader that has stopped from holding qtrace up.
package outfile

import (
	"io/fs"
	"os"
	"sync"
)

// Set is the outputs of one process. Its zero value is ready, and is safe for concurrent use.
type Set struct {
	mu     sync.Mutex
	locked []fs.FileInfo // the regular files that Create has opened
	queued bool
	queues []sharedQueue
	ended  bool
}

// Files that are one pipe or terminal share a queue, which keeps their bytes in order.
type sharedQueue struct {
	info fs.FileInfo
	*queue
}

// Standard returns a File for standard output or error, which it never empties, locks or closes.
func (s *Set) Standard(file *os.File) *File {
	info, _ := file.Stat() // nil is the same as no file
	return &File{set: s, file: file, info: info, queue: s.queueOf(info), standard: true}
}

// UseQueues is for a command that attaches probes and handles signals itself.
// A goroutine writes each pipe, socket and terminal that is opened after it, since
// a write that blocks cannot be cancelled. O_NONBLOCK is no way out: the traced
// command shares standard output and error, and would get it too.
func (s *Set) UseQueues() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queued = true
}

// End says that qtrace has been told to end. From now on a reader that takes
// nothing for [Patience] loses the rest. A call that comes later than that
// after the first ends the wait for slow readers too.
func (s *Set) End() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	for _, q := range s.queues {
		q.end()
	}
}

// queueOf returns nil for a file that is written directly.
func (s *Set) queueOf(info fs.FileInfo) *queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.queued || info == nil || info.Mode().IsRegular() {
		return nil
	}
	for _, q := range s.queues {
		if os.SameFile(q.info, info) {
			return q.queue
		}
	}
	q := newQueue()
	if s.ended {
		q.end()
	}
	s.queues = append(s.queues, sharedQueue{info, q})
	return q
}
