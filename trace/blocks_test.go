package trace

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const fileHeaderSize = len(magic) + 4

// fiveBlocks returns a recording with one event in each block.
func fiveBlocks(t *testing.T, pid int) (events []Event, head []byte, blocks [][]byte) {
	events = []Event{&Start{Header: Header{PID: pid}}}
	for i := range 3 {
		events = append(events, &Tally{Header{Time: time.Duration(i+1) * time.Second, PID: pid}, 1})
	}
	events = append(events, &Stop{})
	file := record(t, events, 1)
	for rest := file[fileHeaderSize:]; len(rest) > 0; {
		size := blockHeaderSize + int(binary.LittleEndian.Uint32(rest))
		blocks, rest = append(blocks, rest[:size]), rest[size:]
	}
	return events, file[:fileHeaderSize], blocks
}

// A digit is a block of the recording, and a letter one of another, whose blocks
// 2 and 3 hold the very same bytes of events.
func rearranged(t *testing.T, order string) (written, read []Event, err error) {
	written, file, own := fiveBlocks(t, 812)
	_, _, other := fiveBlocks(t, 900)
	for _, block := range order {
		if block >= 'a' {
			file = slices.Concat(file, other[block-'a'])
		} else {
			file = slices.Concat(file, own[block-'0'])
		}
	}
	read, err = replay(file)
	return written, read, err
}

func TestBlocksOutOfPlace(t *testing.T) {
	for order, want := range map[string]struct {
		events int
		notice string
	}{
		"0134":       {2, "missing or out of order: nothing is known after 1.000 s"},
		"02134":      {2, "missing or out of order"},
		"0123":       {4, "cut short"},
		"01c34":      {2, "another recording: nothing is known after 1.000 s"},
		"01cde":      {2, "another recording"},
		"0112":       {3, "repeated or out of order: nothing is known after 2.000 s"},
		"011234":     {5, "repeated"},
		"012344":     {5, "repeated"},
		"01c234":     {5, "left out"},
		"01234abcde": {5, "left out"},
	} {
		written, got, err := rearranged(t, order)
		if err != nil || len(got) != want.events+1 {
			t.Errorf("%s: %d events, %v", order, len(got), err)
			continue
		}
		checkEvents(t, written[:want.events], got[:want.events])
		if notice, ok := got[want.events].(*Notice); !ok || !notice.Incomplete || !strings.Contains(notice.Text, want.notice) {
			t.Errorf("%s: ends with %+v, want %q", order, got[want.events], want.notice)
		}
	}
	if _, _, err := rearranged(t, "1234"); err == nil || !strings.Contains(err.Error(), "missing or out of order before its first event") {
		t.Errorf("without the first block: %v", err)
	}
}

func TestAnyOrderOfBlocksGivesAPrefixAndANotice(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 200 {
		blocks := []byte{'0'}
		for range random.IntN(9) {
			blocks = append(blocks, "01122334bcde"[random.IntN(12)])
		}
		order := string(blocks)
		written, got, err := rearranged(t, order)
		if err != nil {
			t.Fatalf("%s: %v", order, err)
		}
		notice, _ := got[len(got)-1].(*Notice)
		if order != "01234" && (notice == nil || !notice.Incomplete || !cmp.Equal(got[:len(got)-1], written[:len(got)-1])) {
			t.Fatalf("%s: got %+v", order, got)
		}
	}
}
