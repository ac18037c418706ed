package proc

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"qtrace/trace"
)

// AnyInode stands in for an inode's number, and accepts whichever file is there.
const AnyInode = 0

// OpenMapped opens the file of a mapping, even if it was deleted or replaced.
// Like the others below it returns nil unless it finds a regular file with that
// inode: by now the process may be another, and a path may lead anywhere.
func (f Folder) OpenMapped(mapping trace.Range, inode uint64) *os.File {
	fd, err := unix.Openat(f.FD, fmt.Sprintf("map_files/%x-%x", mapping.Start, mapping.End), unix.O_PATH|unix.O_CLOEXEC, 0)
	return reopen(fd, err, inode)
}

// OpenExecutable opens the program that the process runs.
func (f Folder) OpenExecutable(inode uint64) *os.File {
	fd, err := unix.Openat(f.FD, "exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	return reopen(fd, err, inode)
}

// OpenInRoot opens a path as the process sees it. Links cannot lead out of its root.
func (f Folder) OpenInRoot(path string, inode uint64) *os.File {
	return f.openFromRoot(path, inode, inRoot(0))
}

// OpenOnRootMount is OpenInRoot for a path that crosses no mount point.
func (f Folder) OpenOnRootMount(path string, inode uint64) *os.File {
	return f.openFromRoot(path, inode, inRoot(unix.RESOLVE_NO_XDEV))
}

func inRoot(resolve uint64) *unix.OpenHow {
	return &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
}

func (f Folder) openFromRoot(path string, inode uint64, how *unix.OpenHow) *os.File {
	fd, err := f.lookUp(path, how)
	return reopen(fd, err, inode)
}

// Lacks reports whether it is sure, without crossing a mount point, that the process sees nothing at a path.
func (f Folder) Lacks(path string) bool {
	fd, err := f.lookUp(path, inRoot(unix.RESOLVE_NO_XDEV))
	if err == nil {
		_ = unix.Close(fd) // closing a descriptor frees it, whatever the result
	}
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)
}

// lookUp follows a path from the root of the process. One that is too long for the
// kernel goes in parts, and a link in a later part cannot lead out of that part.
func (f Folder) lookUp(path string, how *unix.OpenHow) (int, error) {
	fd, err := unix.Openat(f.FD, "root", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	for err == nil {
		part, folder := path, fd
		if len(path) >= unix.PathMax {
			part = path[:strings.LastIndexByte(path[:unix.PathMax-1], '/')+1]
		}
		fd, err = unix.Openat2(folder, part, how) // an empty part is refused
		_ = unix.Close(folder)                    // closing a descriptor frees it, whatever the result
		if path = path[len(part):]; path == "" {
			break
		}
	}
	return fd, err
}

// reopen turns an O_PATH descriptor, whose opening had no effect on a device or a FIFO, into one that reads.
func reopen(fd int, err error, inode uint64) *os.File {
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || inode != AnyInode && stat.Ino != inode {
		return nil
	}
	// Without O_NONBLOCK, a lease on the file would hold this up.
	file, _ := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", fd), os.O_RDONLY|unix.O_NONBLOCK, 0)
	return file
}
