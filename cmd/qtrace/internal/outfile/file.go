package outfile

import (
	"io"
	"io/fs"
	"os"

	"golang.org/x/term"
)

// File is one output. It is not safe for concurrent use, but two Files of one pipe are.
type File struct {
	set      *Set
	file     *os.File
	info     fs.FileInfo
	queue    *queue // nil for a file that is written directly
	standard bool
	created  bool
	written  bool
	closed   bool
}

// Write returns when the data is written, or with a [*StalledError].
func (f *File) Write(data []byte) (int, error) {
	n, err := f.Background().Write(data)
	if err == nil {
		err = f.Flush()
	}
	return n, err
}

// Background returns a writer that, after [Set.UseQueues], never waits for a
// reader. Its caller must check [File.Full], and call [File.Flush] at the end.
func (f *File) Background() io.Writer { return background{f} }

type background struct{ *File }

func (b background) Write(data []byte) (int, error) {
	if !b.written {
		if !b.standard && b.info.Mode().IsRegular() {
			if err := b.file.Truncate(0); err != nil {
				return 0, err
			}
		}
		b.written = true
	}
	if b.queue == nil {
		return b.file.Write(data)
	}
	return b.queue.add(b.file, data)
}

// Full reports whether the reader is [QueueBytes] behind.
func (f *File) Full() bool { return f.queue != nil && f.queue.full() }

// Err returns the error of a write in the background, if one has failed.
func (f *File) Err() error {
	if f.queue == nil {
		return nil
	}
	return f.queue.failure()
}

// Flush returns when all is written, or with a [*StalledError].
func (f *File) Flush() error {
	if f.queue == nil {
		return nil
	}
	return f.queue.wait()
}

// Close does not flush. It removes a file that was created for nothing, and may be called again.
func (f *File) Close() error {
	if f.standard || f.closed {
		return nil
	}
	f.closed = true
	if f.created && !f.written && f.IsAt(f.file.Name()) {
		_ = os.Remove(f.file.Name()) // an empty file does no harm
	}
	f.set.forget(f)
	return f.file.Close()
}

// Is reports whether f is the regular file that info, which may be nil, describes.
func (f *File) Is(info fs.FileInfo) bool { return os.SameFile(f.info, info) && info.Mode().IsRegular() }

// IsAt reports whether f is the regular file that path leads to.
func (f *File) IsAt(path string) bool {
	info, err := os.Stat(path)
	return err == nil && f.Is(info)
}

// Overwrites reports whether f and other are one descriptor or one regular file.
func (f *File) Overwrites(other *File) bool { return f.file == other.file || f.Is(other.info) }

// Mixes reports whether a reader would get the bytes of f and of other in one stream.
func (f *File) Mixes(other *File) bool {
	return f.file == other.file || os.SameFile(f.info, other.info) && f.info.Mode()&fs.ModeDevice == 0
}

// IsTerminal reports whether f is a terminal.
func (f *File) IsTerminal() bool { return term.IsTerminal(int(f.Fd())) }

// Fd returns the descriptor.
func (f *File) Fd() uintptr { return f.file.Fd() }
