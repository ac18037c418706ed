package outfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Why Create refuses a regular file, by whatever name or link it is reached.
var (
	ErrInUse     = errors.New("another qtrace is writing it")
	ErrOpenTwice = errors.New("this qtrace writes something else to it")
)

// errReplaced says that the path no longer leads to the file that was opened.
var errReplaced = errors.New("the file was removed while it was being opened")

// Create opens path, or standard output for "-". It is called before the work,
// so that a bad path shows at once. Only the first write empties the file, so
// that a failed command loses nothing. A new file can be read by its owner
// alone, and under sudo that is the invoking user.
func (s *Set) Create(path string) (f *File, err error) {
	if path == "-" {
		return s.Standard(os.Stdout), nil
	}
	for range 3 { // a qtrace that fails removes the file that it created
		if f, err = s.open(path); !errors.Is(err, errReplaced) {
			break
		}
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, err)
	}
	return f, nil
}

func (s *Set) open(path string) (*File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	created := err == nil
	if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return nil, err
	}
	if uid, gid, ok := SudoUser(); ok && created {
		_ = file.Chown(uid, gid) // some file systems have no owners, and the file is of use all the same
	}
	f := &File{set: s, file: file, created: created}
	if f.info, err = file.Stat(); err == nil && f.info.Mode().IsRegular() {
		// A shell opened this one, perhaps to append, and it was named /dev/stdout.
		for _, standard := range []*File{s.Standard(os.Stdout), s.Standard(os.Stderr)} {
			if f.Is(standard.info) {
				return standard, file.Close()
			}
		}
		err = s.lock(f)
	}
	if err != nil {
		_ = file.Close() // nothing was written, and a file that is in use must not be removed
		return nil, err
	}
	f.queue = s.queueOf(f.info)
	return f, nil
}

// lock takes an open file description lock. It ends with the descriptor however
// qtrace ends, no command inherits it past exec, and NFS passes it between
// hosts. Unlike flock(2) it does not clash with a flock(1) around qtrace.
func (s *Set) lock(f *File) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(s.locked, f.Is) {
		return ErrOpenTwice
	}
	// Any other error is from a file system without locks, where the file is of use all the same.
	err := unix.FcntlFlock(f.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return ErrInUse
	}
	if !f.IsAt(f.file.Name()) {
		return errReplaced
	}
	s.locked = append(s.locked, f.info)
	return nil
}

func (s *Set) forget(f *File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.locked = slices.DeleteFunc(s.locked, f.Is)
}

// SudoUser returns who ran sudo, if this is root by that way. New files belong to that user.
func SudoUser() (uid, gid int, ok bool) {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	return uid, gid, uidErr == nil && gidErr == nil && os.Geteuid() == 0
}
