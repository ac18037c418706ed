package driver

import (
	"encoding/binary"
	"slices"
	"testing"

	"qtrace/trace"
)

// providerStruct has the members that inference goes by, at made-up offsets.
// The real providers are met by the tests that run in a guest.
type providerStruct struct {
	name   string
	id     ID
	object Object
	words  map[int]uint64 // by offset
	want   []Ring
}

const heapAt = 0x5555_0000_0000

func providerStructs() []providerStruct {
	array := func(at, bytes uint64) Ring { return Ring{Kind: trace.KindWRID, Address: heapAt + at, Bytes: bytes} }
	qp := Object{Object: trace.ObjectQP, Slots: Slots{128, 64}, Rings: []Ring{pinned(trace.KindSQ, ringAt, 0x2000), pinned(trace.KindRQ, ringAt+0x2000, 0x1000)}}
	srq := Object{Object: trace.ObjectSRQ, Slots: Slots{0, 64}, Rings: []Ring{pinned(trace.KindSRQ, ringAt, 0x1000)}}
	return []providerStruct{
		{"hns QP", HNS, qp, map[int]uint64{
			368: ringAt, 392: heapAt, 400: 128 << 32, 408: 128, 432: 7, 456: heapAt + 0x1000, 464: 64 << 32, 472: 64, 496: 6,
		}, []Ring{array(0, 1024), array(0x1000, 512)}},
		{"hns SRQ", HNS, srq, map[int]uint64{208: ringAt, 232: heapAt, 240: 64 << 32}, []Ring{array(0, 512)}},
		{"mlx5 QP", MLX5, qp, map[int]uint64{
			624: heapAt, 632: heapAt + 0x1000, 648: 128 << 32, 680: 6, 696: heapAt + 0x2000, 720: heapAt + 0x3000, 744: 64 << 32, 776: 4,
		}, []Ring{array(0, 1024), array(0x1000, 512), array(0x2000, 512), array(0x3000, 512)}},
		{"mlx5 QP of rdma-core 39", MLX5, qp, map[int]uint64{
			624: heapAt, 632: heapAt + 0x1000, 648: 128 << 32, 672: 6 << 32, 680: 0x400, 696: heapAt + 0x2000, 720: heapAt + 0x3000, 744: 64 << 32, 768: 4 << 32,
		}, []Ring{array(0, 1024), array(0x1000, 512), array(0x2000, 512), array(0x3000, 512)}},
		{"erdma QP", ERDMA, qp, map[int]uint64{qpBytes + 16: ringAt, qpBytes + 32: 128<<16 | 128*32<<32, qpBytes + 48: heapAt}, []Ring{array(0, 1024)}},
		{"mthca QP", MTHCA, qp, map[int]uint64{
			qpBytes: ringAt, qpBytes + 8: 0x3000, qpBytes + 16: heapAt, qpBytes + 40: 128 << 32, qpBytes + 96: 64 << 32,
		}, []Ring{array(0, 1536)}},
	}
}

func (p providerStruct) bytes() []byte {
	data := make([]byte, 1024)
	for at, word := range p.words {
		binary.LittleEndian.PutUint64(data[at:], word)
	}
	return data
}

func TestArraysStayUnnamedWhenInDoubt(t *testing.T) {
	for _, p := range providerStructs() {
		if got := InferWRID(p.id, p.object, p.bytes()); !slices.Equal(got, p.want) {
			t.Errorf("%s: got %+v, want %+v", p.name, got, p.want)
		}
		other, overlapped := p.object, p.object
		other.Slots = Slots{2 * other.Slots.Send, 4 * other.Slots.Receive}
		overlapped.Rings = append(slices.Clone(p.object.Rings), pinned(trace.KindDoorbell, heapAt+8, 8))
		for doubt, got := range map[string][]Ring{
			"counts that are not the kernel's":  InferWRID(p.id, other, p.bytes()),
			"an array that overlaps a ring":     InferWRID(p.id, overlapped, p.bytes()),
			"a struct that is not filled in":    InferWRID(p.id, p.object, make([]byte, 1024)),
			"a copy that ends early":            InferWRID(p.id, p.object, p.bytes()[:qpBytes]),
			"a provider of which none is known": InferWRID(IRDMA, p.object, p.bytes()),
		} {
			if len(got) > 0 {
				t.Errorf("%s with %s: got %+v", p.name, doubt, got)
			}
		}
	}
}

// FuzzUserStructs covers all that reads the memory of the target.
func FuzzUserStructs(f *testing.F) {
	for _, p := range providerStructs() {
		f.Add(uint8(p.id), uint8(p.object.Object), p.object.Slots.Send, p.object.Slots.Receive, p.bytes())
	}
	f.Fuzz(func(t *testing.T, id, kind uint8, send, receive uint32, data []byte) {
		o := Object{Object: trace.Object(kind), Slots: Slots{send, receive}}
		for _, kind := range []trace.Kind{trace.KindSQ, trace.KindSRQ, trace.KindRWQ} {
			o.Rings = append(o.Rings, pinned(kind, ringAt, 0x2000))
		}
		// The kernel's counts bound what the target can make the tracer name.
		for _, array := range InferWRID(ID(id), o, data) {
			if !isAddress(array.Address) || array.Bytes == 0 || array.Bytes > 16*(uint64(send)+uint64(receive)) {
				t.Errorf("%d and %d slots give %+v", send, receive, array)
			}
		}
		if lists, ok := InferIndirect(ID(id), o, data); ok && lists.Bytes > uint64(receive)<<14 {
			t.Errorf("%d slots give %+v", receive, lists)
		}
		pointers, _ := Functions(o.Object, ID(id), data)
		for _, function := range ContextFunctions(data) {
			pointers = append(pointers, function.Address)
		}
		if slices.ContainsFunc(pointers, func(p uint64) bool { return !isAddress(p) }) {
			t.Errorf("functions at %#x", pointers)
		}
	})
}
