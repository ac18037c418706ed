package test

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"qtrace/test/guest"
)

// commandTimeout only catches hangs. The longest wait, for the report on 10,000
// QPs, takes the emulator a minute alone and several beside the other guests.
const commandTimeout = 12 * time.Minute

// lab is one test's hold on a guest. Guests are shared, so a test must undo
// what it changes (see undo). Each guest takes its tests one at a time, in the
// order of the source, once the tests of this machine have ended.
type lab struct {
	*machine
	t   *testing.T
	dir string // where commands start: empty, and at the same path on the host
}

type machine struct {
	*guest.Guest
	config    guest.Config
	installed sync.Map      // by host path
	lastTurn  chan struct{} // closed when the last test in its queue has ended
}

// machines changes only while the tests run one by one.
var machines = map[guest.Config]*machine{}

// turn is a place in a guest's queue.
type turn struct {
	*machine
	previous chan struct{}
	end      func()
}

func queueFor(t *testing.T, config guest.Config) turn {
	t.Helper()
	config.Series, config.Arch = cmp.Or(config.Series, guest.Linux612), cmp.Or(config.Arch, guest.AMD64)
	if machines[config] == nil {
		machines[config] = &machine{config: config, lastTurn: make(chan struct{})}
		close(machines[config].lastTurn)
	}
	m, own := machines[config], make(chan struct{})
	previous := m.lastTurn
	m.lastTurn = own
	end := sync.OnceFunc(func() { <-previous; close(own) })
	t.Cleanup(end) // for a subtest that -run leaves out
	return turn{m, previous, end}
}

// take waits for the turn, and boots the guest if need be. A kernel oops fails the test.
func (turn turn) take(t *testing.T) *lab {
	t.Helper()
	t.Parallel()
	t.Cleanup(turn.end)
	<-turn.previous
	m := turn.machine
	if m.Guest != nil && !m.Running() {
		must(t, m.Close())
		m.Guest = nil
		m.installed.Clear()
	}
	if m.Guest == nil {
		var err error
		m.Guest, err = guest.Boot(m.config)
		must(t, err)
	}
	return m.hold(t)
}

// onKernels runs a test on 6.1 and on 6.12.
func onKernels(t *testing.T, test func(t *testing.T, l *lab)) {
	t.Helper()
	turns := []turn{queueFor(t, guest.Config{Series: guest.Linux61}), queueFor(t, guest.Config{Series: guest.Linux612})}
	t.Parallel()
	for _, turn := range turns {
		t.Run(string(turn.config.Series), func(t *testing.T) {
			l := turn.take(t)
			l.install(qtraceBinary(t))
			test(t, l)
		})
	}
}

// eitherKernel is for a test to which the kernel makes no difference. 6.12 has more tests of its own.
var eitherKernel = guest.Config{Series: guest.Linux61}

// newLab returns a guest that has qtrace on its PATH. A test may call it once, and not from a subtest.
func newLab(t *testing.T, config guest.Config) *lab {
	t.Helper()
	l := bareLab(t, config)
	l.install(qtraceBinary(t))
	return l
}

// bareLab is newLab without qtrace.
func bareLab(t *testing.T, config guest.Config) *lab {
	t.Helper()
	return queueFor(t, config).take(t)
}

func (m *machine) hold(t *testing.T) *lab {
	t.Helper()
	dir, err := os.MkdirTemp(m.Dir, "test-") //nolint:usetesting // it must be in the folder that the guest shares
	must(t, err)
	must(t, os.Chmod(dir, 0o777))
	t.Cleanup(func() {
		if err := m.Oops(); err != nil {
			t.Error(err)
		}
	})
	return &lab{m, t, dir}
}

func closeGuests() (err error) {
	for _, m := range machines {
		if m.Guest != nil {
			err = errors.Join(err, m.Close())
		}
	}
	return err
}

// sub runs a subtest on the same guest.
func (l *lab) sub(name string, test func(t *testing.T, l *lab)) {
	l.t.Helper()
	l.t.Run(name, func(t *testing.T) { test(t, l.hold(t)) })
}

func (l *lab) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	l.t.Cleanup(cancel)
	return ctx
}

// install puts host programs on the guest's PATH.
func (l *lab) install(paths ...string) {
	l.t.Helper()
	for _, path := range paths {
		if _, done := l.installed.Load(path); !done {
			must(l.t, l.Install(l.context(), path))
			l.installed.Store(path, true)
		}
	}
}

// workloads builds programs of the workloads folder and puts them on the PATH.
func (l *lab) workloads(names ...string) {
	l.t.Helper()
	for _, name := range names {
		l.install(workload(l.t, name))
	}
}

// try runs a bash script, whatever its status.
func (l *lab) try(script string) guest.Result {
	l.t.Helper()
	j := l.start(script)
	j.CloseInput()
	return j.wait()
}

// run runs a bash script that must exit with 0.
func (l *lab) run(script string) guest.Result {
	l.t.Helper()
	return l.expect(0, script)
}

// expect runs a bash script that must exit with the given status.
func (l *lab) expect(status int, script string) guest.Result {
	l.t.Helper()
	result := l.try(script)
	if result.Status != status {
		l.t.Fatalf("%s\nwant status %d, got %s", script, status, result)
	}
	return result
}

// undo runs a script when the test ends.
func (l *lab) undo(script string) { l.t.Cleanup(func() { l.run(script) }) }

// set writes a value to a file of /proc/sys or /sys until the test ends.
func (l *lab) set(path, value string) {
	l.t.Helper()
	old := strings.TrimSpace(l.run("cat " + path + " && echo " + guest.Quote(value) + " >" + path).Stdout)
	if _, chosen, ok := strings.Cut(old, "["); ok { // as in "always madvise [never]"
		old, _, _ = strings.Cut(chosen, "]")
	}
	l.undo("echo " + guest.Quote(old) + " >" + path)
}

// read returns a file that a command wrote to its starting folder.
func (l *lab) read(name string) []byte {
	l.t.Helper()
	data, err := os.ReadFile(filepath.Join(l.dir, name))
	must(l.t, err)
	return data
}

// guestJob is a background command. It is killed when the test ends.
type guestJob struct {
	*guest.Job
	lab *lab
}

// start starts a bash script. If that is one simple command, pid and Signal
// refer to the command itself.
func (l *lab) start(script string) guestJob {
	j := l.Start("cd " + guest.Quote(l.dir) + " && " + script)
	l.t.Cleanup(func() {
		j.Kill()
		ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
		defer cancel()
		_, _ = j.Wait(ctx) // only so that the next test starts with an idle guest
	})
	return guestJob{j, l}
}

// await waits for text on standard output or error, and returns the output so far.
func (j guestJob) await(text string) guest.Result {
	j.lab.t.Helper()
	result, err := j.Await(j.lab.context(), text)
	must(j.lab.t, err)
	return result
}

func (j guestJob) wait() guest.Result {
	j.lab.t.Helper()
	result, err := j.Wait(j.lab.context())
	must(j.lab.t, err)
	return result
}

func (j guestJob) pid() int {
	j.lab.t.Helper()
	pid, err := j.PID(j.lab.context())
	must(j.lab.t, err)
	return pid
}
