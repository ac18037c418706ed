// Package driver knows where each RDMA driver, and its provider in rdma-core,
// keeps the memory of a queue.
//
// A driver is one file. For each type of object it lists fields by their BTF
// names, and says how their values make rings. [Types] resolves the names for
// one kernel into a [Table], a BPF walker reads the table's paths, and
// [Table.Describe] interprets what it read.
package driver

import (
	"os"
	"slices"

	"qtrace/trace"
)

// ID is the kernel's enum rdma_driver_id.
type ID uint32

// Any stands for every driver that has no table. It is RDMA_DRIVER_UNKNOWN.
const Any ID = 0

func (id ID) String() string { return byID(id).name }

// ObjectType is uverbs_api_object.id.
type ObjectType uint16

// The types of object that own memory.
const (
	TypeCQ  ObjectType = 3
	TypeQP  ObjectType = 4
	TypeSRQ ObjectType = 5
	TypeMR  ObjectType = 7
	TypeWQ  ObjectType = 12
)

// FirstDriverType is where the types start that each driver numbers for itself.
const FirstDriverType ObjectType = 0x1000

// Object is an RDMA object with its memory.
type Object struct {
	Object trace.Object
	// Number is what `rdma res` shows: lqpn, cqn, srqn or mrn. A WQ has its
	// wq_num, and a driver's own type of object has its handle.
	Number uint32
	Owner  uint64 // the mm_struct that the addresses belong to; 0 if unknown
	Rings  []Ring
	Pins   []Pin // that count in its process's VmPin; other objects may have some of them too
	Slots  Slots
	Key    uint32 // an MR's lkey, or the id of a DEVX umem
	// QueueOnly marks an MR that the provider registered to hold a queue.
	QueueOnly bool
	// Alias marks a QP that is only a handle on another, as XRC targets are.
	Alias bool
	// DEVX marks a DEVX umem, or a queue whose rings only [ParseDEVX] can give.
	DEVX bool
}

// Pin is the whole of a umem, of which a ring may be only a part.
type Pin struct {
	Umem           uint64 // 0 if the driver pins the pages itself
	Address, Bytes uint64
}

func (o *Object) addPin(pin Pin) {
	if !slices.Contains(o.Pins, pin) {
		o.Pins = append(o.Pins, pin)
	}
}

// Slots are the kernel's counts of entries. An SRQ or a WQ has only Receive.
type Slots struct{ Send, Receive uint32 }

// Ring is one range of an object's memory.
type Ring struct {
	Kind           trace.Kind
	Address, Bytes uint64
	Backing        Backing
	Join           Join
	Key            uint64
	// Umem is the kernel's address of the ib_umem that holds the ring, or 0 if that is not known.
	Umem uint64
}

// Backing says what holds a ring's pages.
type Backing = trace.Backing

// The backings. An inferred array has the zero value: no device holds it.
const (
	Pinned       = trace.BackingPinned
	OnDemand     = trace.BackingOnDemand
	DeviceMemory = trace.BackingDevice
	Mapped       = trace.BackingMapped
)

// Join says how to find the address of a ring whose object does not know it.
type Join uint8

const (
	// None means that Address is the address.
	None Join = iota
	// ByOffset means the mapping of the uverbs file at the byte offset Key.
	ByOffset
	// ByKey means the MR of the same file whose lkey is Key. Address is an
	// offset into that MR, and Bytes 0 stands for the rest of it.
	ByKey
	// ByLastMR means the latest QueueOnly MR that the creating thread
	// registered, among those of at least Key bytes.
	ByLastMR
	// ByUmem means the DEVX umem of the same file whose Key is Key. Address is an offset into it.
	ByUmem
)

// driver is all that is known of one driver and its provider.
type driver struct {
	id   ID
	name string // the kernel's, in enum rdma_driver_id
	// library and directVerbs are for a provider that programs may call
	// directly: the start of its file's name, and of its functions' names.
	library, directVerbs string
	// marker is a struct that only this driver defines.
	marker  string
	objects []objectLayout
	// implicitParent leads from a part of an implicit on-demand registration to the umem of the whole.
	implicitParent string
	// uar reports whether the uverbs file has device registers at a page offset.
	uar func(pageOffset uint64) bool
	// wrid finds the per-slot arrays in the provider's struct.
	wrid func(Object, memory) []Ring
	// indirect finds an array that one of those arrays points at.
	indirect func(Object, memory) Indirect
	// extendedQP and extendedCQ say that the provider's struct has room for
	// ibv_qp_ex or ibv_cq_ex.
	extendedQP, extendedCQ bool
	// moreQPWords counts the words after ibv_qp_ex that may hold the provider's own send functions.
	moreQPWords int
}

// objectLayout describes a driver's struct for one type of object.
type objectLayout struct {
	kind ObjectType
	// object is what reports call one of the driver's own types.
	object trace.Object
	// container embeds the core's struct (ib_qp, ib_cq...) as member. With no
	// member, the object is the container itself.
	container, member string
	// optional says that not every build of the driver has the container.
	optional bool
	layout   func(scope) describer
}

// describer adds an object's rings, given the values of the fields that its layout asked for.
type describer func(values, *Object)

// all is the layout of an object that has several parts.
func all(layouts ...func(scope) describer) func(scope) describer {
	return func(s scope) describer {
		var parts []describer
		for _, layout := range layouts {
			parts = append(parts, layout(s))
		}
		return func(v values, o *Object) {
			for _, part := range parts {
				part(v, o)
			}
		}
	}
}

// MappingKind says what a writable mapping of a uverbs file is when no ring joins it.
// It is not ok for pages that are no buffer, such as a clock. A read-only mapping never is one.
func MappingKind(id ID, pageOffset uint64) (kind trace.Kind, ok bool) {
	if uar := byID(id).uar; uar != nil && uar(pageOffset) {
		return trace.KindUAR, true
	}
	return trace.KindNone, false
}

func always(uint64) bool { return true }

var pageBytes = uint64(os.Getpagesize())

func roundUp(n, powerOfTwo uint64) uint64 { return (n + powerOfTwo - 1) &^ (powerOfTwo - 1) }
