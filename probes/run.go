package probes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"qtrace/probes/internal/inherit"
	"qtrace/trace"
)

// Why [Run] could not start its command.
var (
	ErrNotFound  = errors.New("command not found")
	ErrCannotRun = errors.New("cannot run")
)

// command is the process that Run started.
type command struct {
	process       *os.Process
	result        atomic.Int32
	timeUp        atomic.Bool
	releaseParent chan struct{}
}

// status is as in [trace.Stop].
func (c *command) status() int { return int(c.result.Load()) }

// outlastsTrace reports whether the command still runs though its [Command.Duration] is up. c may be nil.
func (c *command) outlastsTrace() bool { return c != nil && c.timeUp.Load() && c.status() < 0 }

// Run starts a command and traces it from its first instruction, with its
// threads and children, until it exits. A descendant that outlives it by more
// than a second is left running, and makes the trace incomplete.
//
// The command inherits what it would from env: the signals that were ignored or
// blocked when the caller started, its limits, and its descriptors without O_CLOEXEC.
// For the signals, a caller that is stripped of its symbols must be linked with
// -ldflags=-E=qtrace/probes/internal/entry.start.
func Run(options Options, c Command) (*Session, error) {
	if len(c.Args) == 0 {
		return nil, fmt.Errorf("%w: none was given", ErrNotFound)
	}
	path, err := inherit.LookPath(c.Args[0])
	if err != nil {
		return nil, startError(c.Args[0], err)
	}
	s, err := newSession(options, trace.ModeRun)
	if err != nil {
		return nil, err
	}
	s.command = &command{releaseParent: make(chan struct{})}
	s.command.result.Store(-1)
	if err := s.spawn(path, c); err != nil {
		s.Close()
		return nil, err
	}
	wake := s.kernel.Ring.Wake
	go s.command.wait(wake)
	if c.Duration > 0 {
		time.AfterFunc(c.Duration, func() {
			s.command.timeUp.Store(true)
			wake()
		})
	}
	return s, nil
}

// Command returns the process that [Run] started, for sending it signals, or nil after [Attach].
func (s *Session) Command() *os.Process {
	if s.command == nil {
		return nil
	}
	return s.command.process
}

func startError(name string, err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w; check its name, its interpreter, and PATH, which sudo replaces", name, ErrNotFound)
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Errorf("%w %s: %w; it must be an executable file", ErrCannotRun, name, err)
}

// spawn forks from a thread of its own, whose fault events the child inherits.
// That thread does nothing else and ends with the session: not before, since a
// command may ask for a signal on its parent's death.
func (s *Session) spawn(path string, c Command) error {
	program := inherit.Command{
		Path: path, Args: c.Args, Env: c.Env, Standard: [3]*os.File{c.Stdin, c.Stdout, c.Stderr},
		Credential: c.Credential, OpenedHere: s.kernel.OpenedHere,
	}
	var pid int
	forked := make(chan error)
	s.nextFamily = s.newFamily()
	go func() {
		runtime.LockOSThread()
		err := explain(s.nextFamily.events.OpenForChildren())
		if err == nil {
			s.kernel.TraceChild(func() {
				s.beginSpan()
				if pid, err = program.Start(); err != nil {
					err = startError(c.Args[0], err)
				}
			})
		}
		forked <- err
		<-s.command.releaseParent
	}()
	err := <-forked
	if err == nil {
		s.command.process, err = os.FindProcess(pid)
	}
	return err
}

func (c *command) wait(wake func()) {
	const signalled, unknown = 128, 255
	status := unknown // someone else has reaped it
	if state, err := c.process.Wait(); err == nil {
		status = state.ExitCode()
		if wait, ok := state.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
			status = signalled + int(wait.Signal())
		}
	}
	c.result.Store(int32(status))
	wake()
}
