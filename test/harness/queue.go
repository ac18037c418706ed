package harness

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	"qtrace/test/guest"
)

type sharedGuest struct {
	*guest.Guest
	config    guest.Config
	installed sync.Map      // by host path
	lastTurn  chan struct{} // closed when the last test in its queue has ended
}

// guests changes only while the tests run one by one.
var guests = map[guest.Config]*sharedGuest{}

// turn is a place in a guest's queue.
type turn struct {
	*sharedGuest
	previous chan struct{}
	end      func()
}

func queueFor(t *testing.T, config guest.Config) turn {
	t.Helper()
	config.Series, config.Arch = cmp.Or(config.Series, guest.Linux612), cmp.Or(config.Arch, guest.AMD64)
	if guests[config] == nil {
		guests[config] = &sharedGuest{config: config, lastTurn: make(chan struct{})}
		close(guests[config].lastTurn)
	}
	m, own := guests[config], make(chan struct{})
	previous := m.lastTurn
	m.lastTurn = own
	end := sync.OnceFunc(func() { <-previous; close(own) })
	t.Cleanup(end) // for a subtest that -run leaves out
	return turn{m, previous, end}
}

// take waits for the turn, and boots the guest if need be. A kernel oops fails the test.
func (turn turn) take(t *testing.T) *Guest {
	t.Helper()
	t.Parallel()
	t.Cleanup(turn.end)
	<-turn.previous
	m := turn.sharedGuest
	if m.Guest != nil && !m.Running() {
		Must(t, m.Close())
		m.Guest = nil
		m.installed.Clear()
	}
	if m.Guest == nil {
		var err error
		m.Guest, err = guest.Boot(m.config)
		Must(t, err)
	}
	began := time.Now()
	t.Cleanup(func() { t.Logf("%s had the guest for %s", t.Name(), time.Since(began).Round(time.Second)) })
	return m.lend(t)
}

func (m *sharedGuest) lend(t *testing.T) *Guest {
	t.Helper()
	dir, err := os.MkdirTemp(m.Dir, "test-") //nolint:usetesting // it must be in the folder that the guest shares
	Must(t, err)
	Must(t, os.Chmod(dir, 0o777))
	t.Cleanup(func() {
		if err := m.Oops(); err != nil {
			t.Error(err)
		}
	})
	return &Guest{sharedGuest: m, T: t, Dir: dir}
}

func closeGuests() (err error) {
	for _, m := range guests {
		if m.Guest != nil {
			err = errors.Join(err, m.Close())
		}
	}
	return err
}
