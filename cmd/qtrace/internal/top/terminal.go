package top

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"
)

const (
	// The alternate screen, no cursor, and no wrapping of a line that a resize made too long.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
)

// terminal is the user's terminal while top has it.
type terminal struct {
	in    *os.File
	out   Output
	saved *term.State
}

// enter may be called again, and leave still restores the first state.
func (t *terminal) enter() error {
	state, err := term.MakeRaw(int(t.in.Fd()))
	if err != nil {
		return err
	}
	t.saved = cmp.Or(t.saved, state)
	_, err = io.WriteString(t.out, enterScreen)
	return err
}

func (t *terminal) leave() error {
	if t.saved == nil {
		return nil
	}
	_, err := io.WriteString(t.out, leaveScreen)
	err = errors.Join(err, term.Restore(int(t.in.Fd()), t.saved))
	t.saved = nil
	return err
}

// suspend does what Ctrl-Z does outside raw mode. Where no shell could resume
// the process the kernel drops the signal, and top goes on.
func (t *terminal) suspend() error {
	if err := errors.Join(t.leave(), syscall.Kill(0, syscall.SIGTSTP)); err != nil {
		return err
	}
	time.Sleep(100 * time.Millisecond) // another thread takes the signal, and then stops this one
	return t.enter()
}

// size assumes the classic one on a serial line, which reports none.
func (t *terminal) size() (width, height int) {
	width, height, err := term.GetSize(int(t.out.Fd()))
	if err != nil || width <= 0 || height <= 0 {
		return 80, 24
	}
	return width, height
}

// draw clears line by line, in one write, so that the screen does not flicker.
func (t *terminal) draw(lines []string) error {
	_, err := io.WriteString(t.out, "\x1b[H\x1b[K"+strings.Join(lines, "\r\n\x1b[K"))
	return err
}

// readKeys sends keys until ctx ends. A terminal that hangs up counts as a quit.
func (t *terminal) readKeys(ctx context.Context, pressed chan<- key) {
	input := make([]byte, 256)
	for {
		n, err := t.in.Read(input)
		batch := parseKeys(string(input[:n]))
		if err != nil {
			batch = append(batch, keyQuit)
		}
		for _, k := range batch {
			select {
			case pressed <- k:
			case <-ctx.Done():
				return
			}
		}
		if err != nil {
			return
		}
	}
}
