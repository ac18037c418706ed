package alloc

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

type announcement struct {
	address, bytes             uint64
	number                     uint32
	state, kind, object, flags uint8
	name                       string
}

// announced reads the registry as docs/announce.md tells a tracer to.
func announced(t *testing.T) (found []announcement) {
	t.Helper()
	order := binary.NativeEndian
	for _, m := range mappings(t, "", "/memfd:qtrace-registry") {
		segment := unsafe.Slice((*byte)(unsafe.Add(nil, m.start)), m.end-m.start)
		if string(segment[:8]) != "qtrace01" || int(order.Uint32(segment[8:]))*64 != len(segment) {
			t.Fatalf("a segment of %d bytes has the header %x", len(segment), segment[:16])
		}
		for slot := range slices.Chunk(segment[64:64*order.Uint32(segment[12:])], 64) {
			if order.Uint32(slot[16:])%2 != 0 {
				t.Fatalf("a slot at rest has an odd sequence: %x", slot)
			}
			if slot[24] != 0 {
				found = append(found, announcement{
					order.Uint64(slot), order.Uint64(slot[8:]), order.Uint32(slot[20:]),
					slot[24], slot[25], slot[26], slot[27], string(bytes.TrimRight(slot[32:], "\x00")),
				})
			}
		}
	}
	return found
}

func isMarker(c *call) bool {
	return c.trap == unix.SYS_MSYNC && c.length == 0 && c.flags == 0x7174726163653031
}

func TestAnnouncement(t *testing.T) {
	s := watch(t)
	const longest = "0123456789abcdef0123456789abcdef"
	b := allocate(t, &Allocator{Fork: DontFork},
		Spec{Kind: SQ, Number: 17, Name: longest, Size: 100}, Spec{Kind: RQ, Number: 17, Size: 200})
	start := uint64(address(b.Bytes()))
	want := []announcement{{start, 100, 17, 2, 2, 2, 1, longest}, {start + uint64(pageSize), 200, 17, 2, 3, 2, 1, ""}}
	if got := announced(t); !slices.Equal(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	must(t, b.Free())
	if n := s.count(isMarker); n != 1 {
		t.Errorf("%d markers for a mapping of two parts, want 1", n)
	}

	must(t, allocate(t, &Allocator{Backing: Heap}, Spec{Kind: CQ, Size: 1}).Free())
	if n := s.count(isMarker); n != 2 {
		t.Errorf("%d markers for a heap block, want one at each end of its life", n)
	}

	allocate(t, &Allocator{Quiet: true}, Spec{Kind: CQ, Size: 1})
	if s.count(isMarker) > 0 || len(announced(t)) > 0 {
		t.Error("a quiet allocator announced")
	}
}

func TestLargeBlockIsNamedBeforeItIsCleared(t *testing.T) {
	s := watch(t)
	var states []uint8
	s.refuse(0, func(c *call) bool {
		if isMarker(c) {
			states = append(states, announced(t)[0].state)
		}
		return false
	})
	allocate(t, &Allocator{Backing: Heap}, Spec{Kind: CQ, Size: fillingBytes})
	if s.tamper = nil; !slices.Equal(states, []uint8{1, 2}) {
		t.Errorf("announced in the states %v, want filling and then ready", states)
	}
}

func TestRegistryGrowsAndReusesSlots(t *testing.T) {
	watch(t)
	const n = 5 * minSegmentSlots
	mem, a := make([]byte, n), new(Allocator)
	var segments []span
	for round := range 2 {
		var buffers []*Buffer
		for i := range n {
			b, err := a.Adopt(Spec{Kind: MR}, mem[i:i+1])
			must(t, err)
			buffers = append(buffers, b)
		}
		if got := len(announced(t)); got != n {
			t.Errorf("%d announcements, want %d", got, n)
		}
		for _, b := range buffers {
			must(t, b.Free())
		}
		before := segments
		if segments = mappings(t, "", "qtrace-registry"); round > 0 && !slices.Equal(segments, before) {
			t.Error("the registry grew though it had free slots")
		}
	}
}

func TestRegistryCannotBeMapped(t *testing.T) {
	s := watch(t)
	segment, spare := registry.segment, registry.spare
	defer func() { registry.segment, registry.spare = segment, spare }()
	registry.segment = nil
	clear(registry.spare[:])
	s.refuse(unix.ENOMEM, func(c *call) bool { return c.trap == unix.SYS_MMAP && c.flags == unix.MAP_PRIVATE })
	for _, backing := range []Backing{Mmap, Heap} {
		_, err := (&Allocator{Backing: backing, Fork: DontFork}).Alloc(Spec{Kind: CQ, Size: 1})
		wantErr(t, err, ErrAnnounce, ErrNoMemory)
		s.wantNothingLeft(t)
	}
	allocate(t, &Allocator{Quiet: true}, Spec{Kind: CQ, Size: 1})
}
