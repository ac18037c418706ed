// Package capture saves the records of a real run, with the machine's answers
// to the decoder, and replays them without root. Only tests use it.
//
// Records are stored by the names of their types and fields, so a capture stays
// valid when a type or a field is added. A stack is stored as its digest and
// the return addresses found in it, so a capture holds no library and no environment.
//
// To capture again, as root: go test ./probes -run TestCapture -capture
package capture

import (
	"compress/gzip"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"qtrace/probes/internal/decode"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

//go:embed testdata
var saved embed.FS

// Run is one captured trace.
type Run struct {
	// Output is the workload's own account: what it printed, and its witness file.
	Output string
	// Attached is the process that was attached to, or 0 if the trace started it.
	Attached int
	// Groups is for a test to say that some hook groups are missing.
	Groups []kernel.GroupState `json:"-"`

	Arch     string
	PageSize uint64
	Records  []record
	Answers  map[string][]answer // by the question
}

type record struct {
	Type   string
	Fields json.RawMessage
	Stack  *kernel.Stack `json:",omitempty"`
	Tail   []byte        `json:",omitempty"` // with a Stack, the digest of its bytes
}

func digest(stack []byte) []byte {
	sum := sha256.Sum256(stack)
	return sum[:8]
}

func (r *Run) add(raw kernel.Record) {
	layout := kernel.RecordStructs[raw.Head().Type]
	stored := record{Type: layout.Name(), Fields: encode(reflect.NewAt(layout, unsafe.Pointer(&raw[0])).Interface())}
	if regs, stack := raw.Stack(); regs != nil {
		stored.Stack, stored.Tail = new(*regs), digest(stack)
	} else {
		stored.Tail = append(stored.Tail, raw.Tail()...)
	}
	r.Records = append(r.Records, stored)
}

// raw lays a record out as the programs do today. A field that is newer than the capture is zero.
func (r record) raw() (kernel.Record, error) {
	for kind, layout := range kernel.RecordStructs {
		if layout.Name() != r.Type {
			continue
		}
		raw := make(kernel.Record, layout.Size())
		err := json.Unmarshal(r.Fields, reflect.NewAt(layout, unsafe.Pointer(&raw[0])).Interface())
		raw.Head().Type, raw.Head().Size = kind, uint16(layout.Size())
		if r.Stack != nil {
			raw = slices.Concat(raw, unsafe.Slice((*byte)(unsafe.Pointer(r.Stack)), unsafe.Sizeof(*r.Stack)))
		}
		return slices.Concat(raw, r.Tail), err
	}
	return nil, errors.New("there is no " + r.Type + " any more; capture again")
}

// Save writes the run to a file.
func (r *Run) Save(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	packed := gzip.NewWriter(file)
	return errors.Join(json.NewEncoder(packed).Encode(r), packed.Close(), file.Close())
}

// Load reads a run of the folder testdata.
func Load(tb testing.TB, name string) *Run {
	tb.Helper()
	file, err := saved.Open("testdata/" + name + ".json.gz")
	if err != nil {
		tb.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		tb.Fatal(err)
	}
	var r Run
	if err := json.NewDecoder(unpacked).Decode(&r); err != nil {
		tb.Fatal(err)
	}
	if r.Arch != runtime.GOARCH || r.PageSize != kernel.PageSize {
		tb.Skipf("the capture has the page tables and structs of %s with pages of %d bytes", r.Arch, r.PageSize)
	}
	return &r
}

// Lines returns the words of each line of the output that starts with prefix.
func (r *Run) Lines(prefix string) (lines [][]string) {
	for line := range strings.Lines(r.Output) {
		if strings.HasPrefix(line, prefix) {
			lines = append(lines, strings.Fields(line))
		}
	}
	return lines
}

// Replay decodes the run. Each edit may change a record first, or return nil to lose it.
func (r *Run) Replay(tb testing.TB, edits ...func(kernel.Record) kernel.Record) (events []trace.Event) {
	tb.Helper()
	m := &Machine{Run: r}
	d := decode.New(m, func(event trace.Event) {
		if fault, ok := event.(*trace.Fault); ok {
			event = new(*fault)
		}
		events = append(events, event)
	})
	d.SetGroups(r.Groups)
	if r.Attached != 0 {
		d.Find(r.Attached, 0)
		for d.NeedsSurvey() {
			d.Survey(func() {})
		}
	}
	for _, stored := range r.Records {
		raw, err := stored.raw()
		if err != nil {
			tb.Fatal(err)
		}
		for i := 0; i < len(edits) && raw != nil; i++ {
			raw = edits[i](raw)
		}
		if m.position++; raw != nil {
			d.Decode(raw)
		}
	}
	return events
}

// Only returns the events of one type.
func Only[E trace.Event](events []trace.Event) (only []E) {
	for _, event := range events {
		if e, ok := event.(E); ok {
			only = append(only, e)
		}
	}
	return only
}
