package pretouch

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func folderOf(t *testing.T, pid int) int {
	t.Helper()
	folder, err := os.Open("/proc/" + strconv.Itoa(pid))
	must(t, err)
	t.Cleanup(func() { _ = folder.Close() })
	return int(folder.Fd())
}

func TestTouchOnlyTheProcessOfTheFolder(t *testing.T) {
	const pages = 1500 // more than the kernel pins at once
	helper, err := Start()
	must(t, err)
	defer helper.Close()
	_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(helper.PID), 0, 0, 0) // it fails without Yama
	memory, err := unix.Mmap(-1, 0, pages*os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	defer func() { _ = unix.Munmap(memory) }()
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // it fails where there are no huge pages
	memory[0] = 7
	resident := func() int {
		var states [pages]byte
		_, _, _ = unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)), uintptr(unsafe.Pointer(&states)))
		return bytes.Count(states[:], []byte{1})
	}

	// This is how a request looks once its id has gone to another process.
	request := Request{Thread: os.Getpid(), Folder: folderOf(t, helper.PID), Address: uint64(uintptr(unsafe.Pointer(&memory[0]))), Bytes: uint64(len(memory)), Node: -1}
	if err := helper.Touch(request); !errors.Is(err, ErrGone) || resident() != 1 {
		t.Errorf("with another's folder: %v, and %d pages are resident", err, resident())
	}
	request.Folder = folderOf(t, os.Getpid())
	must(t, helper.Touch(request))
	if resident() != pages || memory[0] != 7 || bytes.Count(memory, []byte{0}) != len(memory)-1 {
		t.Errorf("%d pages are resident, and the first byte is %d", resident(), memory[0])
	}
}

func TestTheHelperHoldsNoPipeOpen(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	defer func() { _ = reader.Close() }()
	helper, err := Start()
	must(t, err)
	defer helper.Close()
	must(t, writer.Close())
	if n, err := reader.Read(make([]byte, 1)); n != 0 || err == nil {
		t.Errorf("read %d bytes, %v; want the end of the pipe", n, err)
	}
}
