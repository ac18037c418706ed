package main

import (
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"qtrace/test/guest/internal/wire"
)

type host struct {
	mu      sync.Mutex
	replies *gob.Encoder
}

// send drops its error: a host that is gone also ends the request loop.
func (h *host) send(reply wire.Reply) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.replies.Encode(reply)
}

type stream func(p []byte)

func (s stream) Write(p []byte) (int, error) {
	s(p)
	return len(p), nil
}

type job struct {
	process *os.Process
	stdin   io.WriteCloser
}

func serve() error {
	port, err := openPort()
	if err != nil {
		return err
	}
	h := &host{replies: gob.NewEncoder(port)}
	h.send(wire.Reply{})

	jobs := map[int]job{}
	for requests := gob.NewDecoder(port); ; {
		var r wire.Request
		if err := requests.Decode(&r); err != nil {
			return err
		}
		// Acting on a job fails only if it has ended, which the host is told anyway.
		switch j, known := jobs[r.Job]; {
		case r.Script != "":
			if j, err := h.start(r.Job, r.Script); err != nil {
				h.send(wire.Reply{Job: r.Job, Stderr: []byte(err.Error()), Exited: true, Status: 127})
			} else {
				jobs[r.Job] = j
			}
		case !known:
		case r.Kill:
			_ = syscall.Kill(-j.process.Pid, syscall.SIGKILL)
		case r.Signal != 0:
			_ = j.process.Signal(r.Signal)
		case r.EOF:
			_ = j.stdin.Close()
		default:
			_, _ = j.stdin.Write(r.Stdin)
		}
	}
}

// openPort waits for the port, which the device announces some time after its
// driver loads.
func openPort() (*os.File, error) {
	// The kernel makes a device's node before it sends the uevent.
	uevents, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, syscall.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return nil, err
	}
	defer func() { _ = syscall.Close(uevents) }()
	if err := syscall.Bind(uevents, &syscall.SockaddrNetlink{Family: syscall.AF_NETLINK, Groups: 1}); err != nil {
		return nil, err
	}
	for {
		if ports, _ := filepath.Glob("/dev/vport*p1"); len(ports) > 0 {
			fd, err := syscall.Open(ports[0], syscall.O_RDWR|syscall.O_CLOEXEC, 0)
			return os.NewFile(uintptr(fd), ports[0]), err
		}
		if _, err := syscall.Read(uevents, make([]byte, 1)); err != nil && err != syscall.EINTR {
			return nil, fmt.Errorf("wait for the virtio serial port: %w", err)
		}
	}
}

func (h *host) start(id int, script string) (job, error) {
	cmd := exec.Command("/bin/bash", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Stdout = stream(func(p []byte) { h.send(wire.Reply{Job: id, Stdout: p}) })
	cmd.Stderr = stream(func(p []byte) { h.send(wire.Reply{Job: id, Stderr: p}) })
	cmd.WaitDelay = 5 * time.Second // a process left in the background keeps the pipes open
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return job{}, err
	}
	if err := cmd.Start(); err != nil {
		return job{}, err
	}
	h.send(wire.Reply{Job: id, PID: cmd.Process.Pid})
	go func() {
		_ = cmd.Wait() // the status says it all
		state := cmd.ProcessState.Sys().(syscall.WaitStatus)
		status := state.ExitStatus()
		if state.Signaled() {
			status = 128 + int(state.Signal())
		}
		h.send(wire.Reply{Job: id, Exited: true, Status: status})
	}()
	return job{cmd.Process, stdin}, nil
}
