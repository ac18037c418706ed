package outfile

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// These tests run on synctest's clock, so no sleep in them takes real time.

var thousandLines = strings.Repeat(strings.Repeat("x", 99)+"\n", 1000)

// pipe returns a queue that holds thousandLines, the pipe's two ends, and what a wait gives.
func pipe(t *testing.T) (*queue, *io.PipeReader, io.Writer, <-chan error) {
	reader, writer := io.Pipe()
	t.Cleanup(func() { _ = reader.Close() })
	q, done := newQueue(), make(chan error, 1)
	if _, err := q.add(writer, []byte(thousandLines)); err != nil {
		t.Fatal(err)
	}
	go func() { done <- q.wait() }()
	return q, reader, writer, done
}

func TestAReaderMayPauseUntilTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, reader, _, done := pipe(t)
		time.Sleep(time.Hour)
		got := make([]byte, len(thousandLines))
		if _, err := io.ReadFull(reader, got); err != nil || <-done != nil || string(got) != thousandLines {
			t.Errorf("the reader did not get it all: %v", err)
		}
	})
}

func TestAReaderThatStoppedLosesWholeLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, reader, writer, done := pipe(t)
		got, _ := reader.Read(make([]byte, 1<<20))
		time.Sleep(time.Hour)
		ended := time.Now()
		q.end()
		q.end()
		lost, _ := errors.AsType[*StalledError](<-done)
		if want := (StalledError{uint64(100000 - got), uint64(1000 - got/100)}); lost == nil || *lost != want || got%100 != 0 {
			t.Errorf("the reader got %d bytes, and %#v were lost", got, lost)
		}
		_, _ = q.add(writer, []byte("the report\n"))
		if err := q.wait(); err == nil || time.Since(ended) != Patience {
			t.Errorf("a later write gave %v, %s after the end", err, time.Since(ended))
		}
	})
}

func TestASlowReaderIsWaitedForUntilAnotherSignal(t *testing.T) {
	for _, again := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			q, reader, _, done := pipe(t)
			q.end()
			for got := 0; got < len(thousandLines); {
				time.Sleep(Patience / 2)
				if again && got > len(thousandLines)/2 {
					q.end()
					break
				}
				n, _ := reader.Read(make([]byte, 1<<20))
				got += n
			}
			last := time.Now()
			if err := <-done; (err != nil) != again || time.Since(last) > 0 {
				t.Errorf("another signal %v: %v after %s", again, err, time.Since(last))
			}
		})
	}
}

func TestAQueueFillsAndAnErrorSticks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, reader, writer, done := pipe(t)
		if q.full() {
			t.Error("full too soon")
		}
		if _, err := q.add(writer, bytes.Repeat([]byte{0}, QueueBytes)); err != nil || !q.full() {
			t.Errorf("not full: %v", err)
		}
		_ = reader.Close()
		waited := <-done
		if _, err := q.add(writer, []byte("x")); !errors.Is(waited, io.ErrClosedPipe) || !errors.Is(err, io.ErrClosedPipe) || q.full() {
			t.Errorf("the wait gave %v, and the next write %v", waited, err)
		}
	})
}
