package driver

import (
	"math/bits"

	"qtrace/trace"
)

// The objects of DEVX.
const (
	TypeDEVXObject = FirstDriverType + 1 // whatever a firmware command made
	TypeDEVXUmem   = FirstDriverType + 2 // memory for such objects
)

// devxObject keeps only the opcode that made it, and its number.
func devxObject(s scope) describer {
	id := s.field("obj_id")
	return func(v values, o *Object) {
		o.Object, o.DEVX = devxQueueType(uint16(v.of(id) >> 32))
		o.Number = uint32(v.of(id))
	}
}

// devxUmem has the id by which commands name it only in the command that will destroy it.
func devxUmem(s scope) describer {
	memory, id := s.umem("umem"), s.optional().field("dinbox[2]")
	return func(v values, o *Object) {
		memory.add(v, o, trace.KindDEVX)
		o.Key, o.DEVX = bits.ReverseBytes32(uint32(v.of(id))), true
	}
}

// DEVXCommandBytes is how much of a command [ParseDEVX] reads.
const DEVXCommandBytes = 268

// ifcField is a big-endian field of a firmware command, placed in bits as in mlx5_ifc.h.
type ifcField struct{ at, width int }

// of reads a field. What lies past the end of the data is 0.
func (f ifcField) of(data []byte) (value uint64) {
	for bit := f.at; bit < f.at+f.width; bit++ {
		if value <<= 1; bit/8 < len(data) {
			value |= uint64(data[bit/8] >> (7 - bit%8) & 1)
		}
	}
	return value
}

// devxPlace is the two fields that give a place in a umem.
type devxPlace struct{ umem, offset ifcField }

func (p devxPlace) add(o *Object, command []byte, kind trace.Kind, skip, bytes uint64) {
	// The firmware gives no umem the id 0. A queue has that where it needs no such memory.
	if id := p.umem.of(command); id != 0 && bytes != 0 {
		o.Rings = append(o.Rings, Ring{Kind: kind, Address: p.offset.of(command) + skip, Bytes: bytes, Backing: Pinned, Join: ByUmem, Key: id})
	}
}

const (
	devxCreateCQ     = 0x400
	devxCreateQP     = 0x500
	devxRST2INIT     = 0x502
	devxINIT2INIT    = 0x50e
	devxCreateXRCSRQ = 0x705
	devxCreateXRQ    = 0x717
	devxCreateSQ     = 0x904
	devxCreateRQ     = 0x908
	devxCreateRMP    = 0x90c
)

var (
	devxOpcode = ifcField{0, 16}
	devxNumber = ifcField{0x48, 24} // in a command that changes an object

	devxCQEntrySize, devxCQLogSize = ifcField{0x88, 3}, ifcField{0xe3, 5}
	devxCQRing                     = devxPlace{ifcField{0x2c0, 32}, ifcField{0x280, 64}}
	devxCQRecord                   = devxPlace{ifcField{0xa0, 32}, ifcField{0x240, 64}}

	devxRQType, devxRQLogSize, devxRQLogStride = ifcField{0x625, 3}, ifcField{0x109, 4}, ifcField{0x10d, 3}
	devxNoSQ, devxSQLogSize                    = ifcField{0x110, 1}, ifcField{0x111, 4}
	devxQPRings                                = devxPlace{ifcField{0x840, 32}, ifcField{0x800, 64}}
	devxQPRecord                               = devxPlace{ifcField{0x7e0, 32}, ifcField{0x5c0, 64}}

	// These count from the start of a struct mlx5_ifc_wq_bits.
	devxWQLogStride, devxWQLogSize = ifcField{0x10c, 4}, ifcField{0x11b, 5}
	devxWQRing                     = devxPlace{ifcField{0x160, 32}, ifcField{0x180, 64}}
	devxWQRecord                   = devxPlace{ifcField{0x140, 32}, ifcField{0x80, 64}}
)

// devxWQs are the commands that have a struct mlx5_ifc_wq_bits, and the bit at which it starts.
var devxWQs = map[uint64]struct {
	object trace.Object
	kind   trace.Kind
	at     int
}{
	devxCreateRMP: {trace.ObjectSRQ, trace.KindSRQ, 0x280},
	devxCreateXRQ: {trace.ObjectSRQ, trace.KindSRQ, 0x480},
	devxCreateSQ:  {trace.ObjectWQ, trace.KindSQ, 0x280},
	devxCreateRQ:  {trace.ObjectWQ, trace.KindRWQ, 0x280},
}

// ParseDEVX describes the queue that a successful MLX5_IB_METHOD_DEVX_OBJ_CREATE
// made, but for its number. Its rings join [ByUmem]. It is not ok for a command that makes no queue.
func ParseDEVX(command []byte) (o Object, ok bool) {
	opcode := devxOpcode.of(command)
	switch wq, isWQ := devxWQs[opcode]; {
	case opcode == devxCreateCQ:
		o.Object = trace.ObjectCQ
		// The other two sizes are 128 bytes, and 64 padded to 128.
		entryBytes := uint64(64) << min(devxCQEntrySize.of(command), 1)
		devxCQRing.add(&o, command, trace.KindCQ, 0, entryBytes<<devxCQLogSize.of(command))
		devxCQRecord.add(&o, command, trace.KindDoorbell, 0, mlx5RecordBytes)
	case opcode == devxCreateQP:
		o.Object = trace.ObjectQP
		const ownRQ, leastRQEntry = 0, 16 // MLX5_NON_ZERO_RQ
		var rqBytes uint64
		if devxRQType.of(command) == ownRQ {
			rqBytes = leastRQEntry << devxRQLogStride.of(command) << devxRQLogSize.of(command)
		}
		devxQPRings.add(&o, command, trace.KindRQ, 0, rqBytes)
		if devxNoSQ.of(command) == 0 {
			devxQPRings.add(&o, command, trace.KindSQ, rqBytes, 1<<mlx5BlockShift<<devxSQLogSize.of(command))
		}
		devxQPRecord.add(&o, command, trace.KindDoorbell, 0, mlx5RecordBytes)
	case isWQ:
		o.Object = wq.object
		context := command[min(wq.at/8, len(command)):]
		devxWQRing.add(&o, context, wq.kind, 0, 1<<devxWQLogStride.of(context)<<devxWQLogSize.of(context))
		devxWQRecord.add(&o, context, trace.KindDoorbell, 0, mlx5RecordBytes)
	default:
		return Object{}, false
	}
	return o, true
}

// ParseDEVXChange reads an MLX5_IB_METHOD_DEVX_OBJ_MODIFY. If that moves a QP to
// another state, it returns the QP's number and the rings that may be in use from now on.
func ParseDEVXChange(command []byte) (qp uint32, ready []trace.Kind) {
	qp = uint32(devxNumber.of(command))
	switch opcode := devxOpcode.of(command); {
	case opcode>>8 != devxCreateQP>>8:
		return 0, nil
	// A QP in INIT takes receives, and no send. UCX clears an RC QP's SQ in that state.
	case opcode == devxRST2INIT || opcode == devxINIT2INIT:
		return qp, []trace.Kind{trace.KindRQ}
	}
	return qp, []trace.Kind{trace.KindRQ, trace.KindSQ}
}
