package inherit

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/entry"
	"qtrace/probes/internal/vfork"
)

// Command is a program to start. What it leaves nil is inherited.
type Command struct {
	Path       string
	Args, Env  []string
	Standard   [3]*os.File
	Credential *syscall.Credential
	// OpenedHere reports whether this process opened a descriptor itself. Nothing
	// else tells the runtime's /dev/null from one that was inherited.
	OpenedHere func(fd int) bool
}

// LookPath finds a program as execvp does.
func LookPath(name string) (string, error) {
	if name == "" || strings.Contains(name, "/") {
		return exec.LookPath(name)
	}
	folders, ok := os.LookupEnv("PATH")
	if !ok {
		folders = "/bin:/usr/bin"
	}
	failure := exec.ErrNotFound
	for folder := range strings.SplitSeq(folders, ":") {
		if folder == "" {
			folder = "."
		}
		path, err := exec.LookPath(folder + "/" + name)
		if err == nil {
			return path, nil
		}
		if _, statErr := os.Stat(folder + "/" + name); statErr == nil && errors.Is(err, fs.ErrPermission) {
			failure = err
		}
	}
	return "", failure
}

// Start forks from the calling thread, and returns once the child has exec'd.
func (c Command) Start() (pid int, err error) {
	if c.Env == nil {
		c.Env = environ()
	}
	if slices.ContainsFunc(slices.Concat(c.Args, c.Env), func(text string) bool { return strings.Contains(text, "\x00") }) {
		return 0, unix.EINVAL
	}
	var script vfork.Script
	copies, err := c.setDescriptors(&script)
	defer func() {
		for _, fd := range copies {
			_ = unix.Close(fd) // closing a descriptor frees it, whatever the result
		}
	}()
	if err != nil {
		return 0, err
	}
	script.Add(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, vfork.Address(&script, new(fileLimit())))
	c.setUser(&script)
	setSignals(&script)
	env := script.Texts(c.Env)
	script.Add(unix.SYS_EXECVE, script.Text(c.Path), script.Texts(c.Args), env)
	// A file that the kernel cannot run is a script without #!.
	const shell = "/bin/sh"
	script.Tolerate(unix.ENOEXEC)
	script.Add(unix.SYS_EXECVE, script.Text(shell), script.Texts(append([]string{shell, c.Path}, c.Args[1:]...)), env)

	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	return script.Run(uintptr(unix.SIGCHLD))
}

// setDescriptors sets 0 to 2, from copies that it returns, since one may be the
// source of another. The rest stay as they are: Go opens its own with O_CLOEXEC.
func (c Command) setDescriptors(script *vfork.Script) (copies []int, err error) {
	defer runtime.KeepAlive(c)
	for fd, own := range []*os.File{os.Stdin, os.Stdout, os.Stderr} {
		file := c.Standard[fd]
		if file == nil {
			file = own
		}
		source := int(file.Fd())
		if source < 0 || c.Standard[fd] == nil && source == fd && nullAtStart[fd] && isNull(fd) && c.OpenedHere(fd) {
			script.Add(unix.SYS_CLOSE, uintptr(fd))
			script.Tolerate(unix.EBADF)
			continue
		}
		source, err := unix.FcntlInt(uintptr(source), unix.F_DUPFD_CLOEXEC, len(c.Standard))
		if err != nil {
			return copies, err
		}
		copies = append(copies, source)
		script.Add(unix.SYS_DUP3, uintptr(source), uintptr(fd))
	}
	return copies, nil
}

func (c Command) setUser(script *vfork.Script) {
	user := c.Credential
	if user == nil {
		return
	}
	if !user.NoSetGroups {
		script.Add(unix.SYS_SETGROUPS, uintptr(len(user.Groups)), vfork.Address(script, &append(slices.Clone(user.Groups), 0)[0]))
	}
	script.Add(unix.SYS_SETGID, uintptr(user.Gid))
	script.Add(unix.SYS_SETUID, uintptr(user.Uid))
}

// setSignals takes Go's handlers away before it unblocks any signal.
func setSignals(script *vfork.Script) {
	ignore, reset := vfork.Address(script, &entry.Action{Handler: sigIgnore}), vfork.Address(script, &entry.Action{})
	for signal := uintptr(1); signal <= entry.LastSignal; signal++ {
		switch {
		case signal == uintptr(unix.SIGKILL) || signal == uintptr(unix.SIGSTOP):
		case isIgnored(signal):
			script.Add(unix.SYS_RT_SIGACTION, signal, ignore, 0, sigsetBytes)
		default:
			script.Add(unix.SYS_RT_SIGACTION, signal, reset, 0, sigsetBytes)
		}
	}
	script.Add(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, vfork.Address(script, &original().Blocked), 0, sigsetBytes)
}
