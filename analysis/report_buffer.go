package analysis

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"qtrace/trace"
)

// Identity says which buffer is meant.
type Identity struct {
	PID     int          `json:"pid"`
	Kind    trace.Kind   `json:"kind"`
	Object  trace.Object `json:"object"`
	Number  uint32       `json:"number"`
	Device  string       `json:"device"`
	Name    string       `json:"name"`
	Address Address      `json:"address"`
	Bytes   uint64       `json:"bytes"`
	Source  trace.Source `json:"source"`
}

// String gives the name that reports use, such as `hns_0 qp 17 sq`,
// `rxe0 mr 4660` or `cq "events"`.
func (id Identity) String() string {
	var words []string
	if id.Device != "" {
		words = append(words, id.Device)
	}
	numbered := id.Object != trace.ObjectNone && id.Object != trace.ObjectContext && (id.Number != 0 || id.Device != "")
	if numbered {
		words = append(words, id.Object.String(), strconv.FormatUint(uint64(id.Number), 10))
	}
	if !numbered || id.Object.String() != id.Kind.String() {
		words = append(words, id.Kind.String())
	}
	if id.Name != "" {
		words = append(words, strconv.Quote(id.Name))
	}
	return strings.Join(words, " ")
}

// Buffer is a named range of one process, and what happened to it.
type Buffer struct {
	Identity
	Live     bool                   `json:"live"`
	Pinned   bool                   `json:"pinned"`   // at some time in its life
	DontFork bool                   `json:"dontfork"` // at some time in its life
	Faults   PhaseCounts            `json:"faults"`
	Verbs    map[trace.Verb]uint64  `json:"verbs"`  // of its data-path faults
	Causes   map[trace.Cause]uint64 `json:"causes"` // of its setup and data-path faults

	Host    string        `json:"host"`
	Rank    int           `json:"rank"`
	Backing trace.Backing `json:"backing"`

	Stall        time.Duration `json:"stall_ns"`       // in data-path faults
	WorstStall   time.Duration `json:"worst_stall_ns"` // the longest of them
	SetupTime    time.Duration `json:"setup_ns"`       // in setup faults
	PopulateTime time.Duration `json:"populate_ns"`
	PinTime      time.Duration `json:"pin_ns"`

	CreatedAt string     `json:"created_at"` // the call site of its creation, or ""
	CallSites []CallSite `json:"call_sites"` // of its data-path faults, at most four, busiest first
	Madvise   []Madvise  `json:"madvise"`    // the calls that covered any of it, by advice

	Residency *Residency `json:"residency,omitempty"` // nil if it was never read
	PageMap   *PageMap   `json:"page_map,omitempty"`  // nil but for a queue buffer that faulted on the CPU

	// Folded is the number of ended buffers of one device and kind that this
	// entry sums up, once there are too many to list. It then has no number or
	// address, and Bytes is their sum. It is 0 for a single buffer.
	Folded uint64 `json:"folded,omitempty"`
}

// PhaseCounts counts faults by phase.
type PhaseCounts struct {
	Populate uint64 `json:"populate"`
	Pin      uint64 `json:"pin"`
	Setup    uint64 `json:"setup"`
	Datapath uint64 `json:"datapath"`
}

// Add adds other to c.
func (c *PhaseCounts) Add(other PhaseCounts) {
	c.Populate += other.Populate
	c.Pin += other.Pin
	c.Setup += other.Setup
	c.Datapath += other.Datapath
}

// CallSite counts the faults that came from one place in the application.
type CallSite struct {
	Site   string `json:"site"`
	Faults uint64 `json:"faults"`
}

// Residency is the last known state of a buffer's pages.
type Residency struct {
	Pages         uint64 `json:"pages"`
	Resident      uint64 `json:"resident"`
	ResidentBytes uint64 `json:"resident_bytes"` // at most the buffer's own
	Cold          uint64 `json:"cold"`           // will fault on the next write
	Huge          uint64 `json:"huge"`           // of Resident, those in a huge page
	Node          int    `json:"node"`           // NUMA node; -1 if unknown
	DeviceNode    int    `json:"device_node"`    // -1 if unknown
	Note          string `json:"note"`           // says so where the two nodes differ
}

// PageMap shows where in a buffer the CPU faulted.
type PageMap struct {
	CellBytes uint64 `json:"cell_bytes"` // a whole number of pages
	// Cells has a character for each of at most 128 cells, from the buffer's
	// first page on: 'd' for a data-path fault, else 's' for a setup fault, else '.'.
	Cells string `json:"cells"`
}

// Address is a user address. Its text is hexadecimal, as JSON numbers lose
// precision in most readers.
type Address uint64

func (a Address) String() string { return "0x" + strconv.FormatUint(uint64(a), 16) }

// MarshalText returns the address in hexadecimal, after 0x.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText accepts what MarshalText returns.
func (a *Address) UnmarshalText(text []byte) error {
	digits, ok := strings.CutPrefix(string(text), "0x")
	value, err := strconv.ParseUint(digits, 16, 64)
	if !ok || err != nil {
		return fmt.Errorf("address %q is not hexadecimal after 0x", text)
	}
	*a = Address(value)
	return nil
}
