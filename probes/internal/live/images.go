package live

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/image"
	"qtrace/probes/internal/proc"
)

// route is the way by which a file was opened. It decides how long the file may
// stay open, for a job must be able to unmount what it has finished with.
type route uint8

const (
	// This process keeps its own root busy anyway.
	ownRoot route = iota
	// A copy of a mount, or the root of a namespace: the file keeps no umount
	// from succeeding, but it does keep the file system's device in use.
	unseenByUmount
	// The file keeps the mount busy. That is harmless only while the process that maps it lives.
	jobsMount
)

// How much of a file is copied to memory so that it can be closed: where that is a choice, and where it is not.
const (
	smallImage = 16 << 20
	largeImage = 128 << 20
)

func (machine) Identify(pids []int, path string) (code.Identity, bool) {
	file, _ := open(decode.ImageFile{Identity: code.Identity{Path: path, Inode: proc.AnyInode}, PIDs: pids})
	if file == nil {
		return code.Identity{}, false
	}
	defer func() { _ = file.Close() }()
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return code.Identity{Path: path, Device: proc.DeviceOfStat(&stat), Inode: stat.Ino}, err == nil
}

func (machine) OpenImage(wanted decode.ImageFile) code.Image {
	img := openImage(wanted, func(*image.Image) bool { return true })
	if img == nil {
		return nil
	}
	img.UseDebugFile(findDebugFile(img, wanted))
	return img
}

// openImage returns nil unless the file is there, is an ELF file and fits.
func openImage(wanted decode.ImageFile, fits func(*image.Image) bool) *image.Image {
	file, by := open(wanted)
	if file == nil {
		return nil
	}
	img, err := image.Open(file)
	switch {
	case err != nil:
		return nil
	case !fits(img):
		_ = img.Close() // it was only read
		return nil
	case by == unseenByUmount && img.Fits(smallImage):
		img.Detach(smallImage, func() bool { return true })
	case by == jobsMount && !img.Detach(largeImage, func() bool { return isLive(wanted.PIDs[0]) }):
		return nil
	}
	return img
}

func isLive(pid int) bool {
	folder, err := proc.OpenLive(pid)
	if err == nil {
		folder.Close()
	}
	return err == nil
}

func withSelf(pids []int) []int { return append(slices.Clip(pids), os.Getpid()) }

func open(wanted decode.ImageFile) (*os.File, route) {
	if wanted.Inode != proc.AnyInode && wanted.Device == proc.RootDevice() {
		if self, err := proc.Open(os.Getpid()); err == nil {
			defer self.Close()
			if file := self.OpenOnRootMount(wanted.Path, wanted.Inode); file != nil {
				return file, ownRoot
			}
		}
	}
	var tried []proc.View
	for i, pid := range withSelf(wanted.PIDs) {
		folder, err := proc.OpenLive(pid)
		if err != nil {
			continue
		}
		defer folder.Close()
		if view, ok := folder.View(); ok && !slices.Contains(tried, view) {
			if file := openUnseen(folder, view, wanted); file != nil {
				return file, unseenByUmount
			}
			// A process that ends meanwhile has not been tried in full.
			if _, ok := folder.View(); ok {
				tried = append(tried, view)
			}
		}
		if i == 0 {
			if file := openDirectly(folder, wanted); file != nil {
				return file, jobsMount
			}
		}
	}
	return nil, ownRoot
}

func openUnseen(folder proc.Folder, view proc.View, wanted decode.ImageFile) *os.File {
	// Each exec looks for the dynamic linker, which is seldom worth a copy of the mounts.
	if view.Root == "/" && wanted.Inode == proc.AnyInode {
		if file := folder.OpenOnRootMount(wanted.Path, wanted.Inode); file != nil {
			return file
		}
	}
	if view.Root != "/" {
		// The linker's path starts at the root of the process, and that of a mapping at the root of the namespace.
		if wanted.Inode != proc.AnyInode {
			if file := folder.OpenInCopy("/", wanted.Path, wanted.Inode); file != nil {
				return file
			}
		}
		return folder.OpenInCopy(view.Root, wanted.Path, wanted.Inode)
	}
	if file := folder.OpenInCopy("/", wanted.Path, wanted.Inode); file != nil {
		return file
	}
	return folder.OpenOnRootMount(wanted.Path, wanted.Inode)
}

// openDirectly is for a file that has been deleted, and for where the mounts cannot be copied.
func openDirectly(folder proc.Folder, wanted decode.ImageFile) (file *os.File) {
	if wanted.Executable {
		file = folder.OpenExecutable(wanted.Inode)
	} else if !wanted.Mapping.Empty() {
		file = folder.OpenMapped(wanted.Mapping, wanted.Inode)
	}
	if file == nil {
		file = folder.OpenInRoot(wanted.Path, wanted.Inode)
	}
	return file
}
