package trace

import "qtrace/internal/enum"

// Kind is the role of a buffer. The values are those of the announcement protocol.
type Kind uint8

// The kinds of buffer.
const (
	KindNone Kind = iota
	KindCQ
	KindSQ
	KindRQ
	KindSRQ
	KindRWQ
	KindSGE
	KindIndex
	KindDoorbell
	KindWRID // a provider's per-slot heap array
	KindUAR
	KindMR
	KindDEVX
	KindDCAPool
	KindDCAStatus
	KindQueue // a ring whose role is unknown
)

var kindNames = enum.New[Kind]("kind",
	"", "cq", "sq", "rq", "srq", "rwq", "sge", "index",
	"doorbell", "wrid", "uar", "mr", "devx", "dca-pool", "dca-status", "queue")

func (k Kind) String() string { return kindNames.Name(k) }

// MarshalText returns the name.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (k *Kind) UnmarshalText(name []byte) error { return kindNames.Parse(name, k) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (k *Kind) UnmarshalJSON(data []byte) error { return kindNames.ParseJSON(data, k) }

// IsQueue reports whether a buffer of this kind is a queue buffer: memory that
// the data path touches on the CPU.
func (k Kind) IsQueue() bool {
	return k != KindNone && k != KindMR && k != KindDEVX && k != KindUAR
}

// Object is the type of RDMA object that owns a buffer. The values are those of
// the announcement protocol.
type Object uint8

// The types of object.
const (
	ObjectNone Object = iota
	ObjectCQ
	ObjectQP
	ObjectSRQ
	ObjectWQ
	ObjectMR
	ObjectContext
	ObjectDEVX
)

var objectNames = enum.New[Object]("object", "", "cq", "qp", "srq", "wq", "mr", "context", "devx")

func (o Object) String() string { return objectNames.Name(o) }

// MarshalText returns the name.
func (o Object) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (o *Object) UnmarshalText(name []byte) error { return objectNames.Parse(name, o) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (o *Object) UnmarshalJSON(data []byte) error { return objectNames.ParseJSON(data, o) }

// Source says how a buffer got its name.
type Source uint8

// The sources of a name.
const (
	SourceKernel    Source = iota // read from the RDMA object
	SourceAnnounced               // by the program
	SourceInferred                // by a heuristic
)

var sourceNames = enum.New[Source]("source", "kernel", "announced", "inferred")

func (s Source) String() string { return sourceNames.Name(s) }

// MarshalText returns the name.
func (s Source) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (s *Source) UnmarshalText(name []byte) error { return sourceNames.Parse(name, s) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (s *Source) UnmarshalJSON(data []byte) error { return sourceNames.ParseJSON(data, s) }

// Backing says what holds a buffer's pages.
type Backing uint8

// The backings of a buffer.
const (
	BackingPlain Backing = iota // ordinary memory that no device holds
	BackingPinned
	BackingOnDemand // registered with ODP, so not pinned
	BackingMapped   // from the kernel or the device
	BackingDevice   // dma-buf or peer memory: the range is no user address
)

var backingNames = enum.New[Backing]("backing", "plain", "pinned", "on-demand", "mapped", "device")

func (b Backing) String() string { return backingNames.Name(b) }

// MarshalText returns the name.
func (b Backing) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (b *Backing) UnmarshalText(name []byte) error { return backingNames.Parse(name, b) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (b *Backing) UnmarshalJSON(data []byte) error { return backingNames.ParseJSON(data, b) }
