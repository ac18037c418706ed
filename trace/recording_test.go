package trace

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// blankEvents returns a zero event of each type that a recording holds.
func blankEvents() []Event {
	events := []Event{new(Fault)}
	for _, create := range eventTypes {
		if create != nil {
			events = append(events, create())
		}
	}
	return events
}

// randomise gives every field a random value, and often an extreme one.
func randomise(t testing.TB, random *rand.Rand, v reflect.Value) {
	bits := random.Uint64() >> random.IntN(65)
	if random.IntN(2) == 0 {
		bits = ^bits
	}
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		zone := time.FixedZone("", 1800*(random.IntN(48)-24))
		v.Set(reflect.ValueOf(time.Unix(random.Int64N(1<<32), random.Int64N(1e9)).In(zone)))
	case v.Kind() == reflect.Uint8: // an enum, whose values without a name print as numbers
		for v.SetUint(bits % 32); strings.ContainsAny(fmt.Sprint(v), "0123456789"); {
			v.SetUint(random.Uint64N(32))
		}
	case v.CanInt():
		v.SetInt(int64(bits))
	case v.CanUint():
		v.SetUint(bits)
	case v.Kind() == reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case v.Kind() == reflect.String:
		v.SetString(strings.Repeat(fmt.Sprintf("\xff\x00é%d", random.IntN(20)), random.IntN(3)))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			randomise(t, random, field)
		}
	case v.Kind() == reflect.Pointer:
		if random.IntN(4) > 0 {
			v.Set(reflect.New(v.Type().Elem()))
			randomise(t, random, v.Elem())
		}
	case v.Kind() == reflect.Slice:
		for i := range random.IntN(4) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			randomise(t, random, v.Index(i))
		}
	default:
		t.Fatalf("no way to fill a %s", v.Type())
	}
}

func randomEvents(t testing.TB, rounds int) []Event {
	random := rand.New(rand.NewPCG(1, 2))
	var events []Event
	for range rounds {
		for _, event := range blankEvents() {
			randomise(t, random, reflect.ValueOf(event).Elem())
			events = append(events, event)
		}
	}
	return append(events, &Stop{})
}

// record ends a block after every perBlock events.
func record(t testing.TB, events []Event, perBlock int) []byte {
	var file bytes.Buffer
	w := NewWriter(&file)
	for i, event := range events {
		if w.Write(event); (i+1)%perBlock == 0 {
			_ = w.Flush() // Close returns the same error
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func replay(file []byte) ([]Event, error) {
	r, err := NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	var events []Event
	for {
		event, err := r.Next()
		if errors.Is(err, io.EOF) {
			return events, nil
		} else if err != nil {
			return events, err
		}
		if fault, ok := event.(*Fault); ok {
			event = new(*fault)
		}
		events = append(events, event)
	}
}

func checkRoundTrip(t *testing.T, want []Event) []Event {
	t.Helper()
	got, err := replay(record(t, want, 100))
	if err != nil || len(got) != len(want) {
		t.Fatalf("read %d of %d events: %v", len(got), len(want), err)
	}
	for i := range want {
		if !reflect.DeepEqual(want[i], got[i]) && !cmp.Equal(want[i], got[i]) {
			t.Fatalf("event %d (-written +read):\n%s", i, cmp.Diff(want[i], got[i]))
		}
	}
	return got
}

func TestEveryEventTypeHasATag(t *testing.T) {
	var declared, stored []string
	files, _ := filepath.Glob("*.go")
	for _, name := range files {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				if s, ok := spec.Type.(*ast.StructType); ok && slices.ContainsFunc(s.Fields.List, func(f *ast.Field) bool {
					return f.Names == nil && fmt.Sprint(f.Type) == "Header"
				}) {
					declared = append(declared, spec.Name.Name)
				}
			}
		}
	}
	for _, event := range blankEvents() {
		stored = append(stored, reflect.TypeOf(event).Elem().Name())
	}
	slices.Sort(declared)
	slices.Sort(stored)
	if diff := cmp.Diff(declared, stored); diff != "" {
		t.Errorf("(-declared +stored):\n%s", diff)
	}
}

func TestEveryFieldSurvives(t *testing.T) {
	events := randomEvents(t, 100)
	checkRoundTrip(t, events)
	checkRoundTrip(t, append(blankEvents(), &Stop{}))
	if !cmp.Equal(events, randomEvents(t, 100)) {
		t.Error("writing changed the events")
	}
}

func TestFaultsThatDifferInOneField(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var events []Event
	var fault Fault
	fields := reflect.VisibleFields(reflect.TypeFor[Fault]())
	for i := range 100 * len(fields) {
		field := reflect.ValueOf(&fault).Elem().FieldByIndex(fields[i%len(fields)].Index)
		field.SetZero()
		randomise(t, random, field)
		events = append(events, new(fault))
	}
	checkRoundTrip(t, append(events, &Stop{}))
}

func TestEqualStacksShareAPointer(t *testing.T) {
	a, b := &Stack{Frames: []Frame{{Function: "a"}}}, &Stack{Frames: []Frame{{Function: "b"}}}
	got := checkRoundTrip(t, []Event{&Fault{Stack: a}, &Fault{Stack: b}, &Release{Stack: a}, &Stop{}})
	if got[0].(*Fault).Stack != got[2].(*Release).Stack {
		t.Error("one stack was read as two")
	}
}

func TestTablesAreBounded(t *testing.T) {
	var events []Event
	kept := &Stack{Frames: []Frame{{Function: "main"}}}
	const nameSize = 16 << 10
	for i := range 3 * tableBudget / nameSize {
		name := fmt.Sprintf("%*d", nameSize, i)
		events = append(events, &Fault{Mapping: name, Stack: kept}, &Release{Stack: &Stack{Frames: []Frame{{File: name}}}})
	}
	events = append(events, &Stop{})
	checkRoundTrip(t, events)

	var file bytes.Buffer
	w := NewWriter(&file)
	for _, event := range events {
		w.Write(event)
	}
	r, err := NewReader(&file)
	for err == nil {
		_, err = r.Next()
		if n := max(len(w.codec.stringRefs), len(r.codec.strings)); n > tableBudget/nameSize+1 {
			t.Fatalf("a table holds %d strings of %d bytes", n, nameSize)
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
}

// checkPrefix wants the events of the blocks that end by the given offset, and a notice.
func checkPrefix(t *testing.T, file, whole []byte, events []Event, offset int) {
	t.Helper()
	blocks := 0
	for end := fileHeaderSize; end < len(whole); blocks++ {
		if end += blockHeaderSize + int(binary.LittleEndian.Uint32(whole[end:])); end > offset {
			break
		}
	}
	got, err := replay(file)
	if blocks == 0 {
		if err == nil {
			t.Fatalf("offset %d: a file without a whole block was accepted", offset)
		}
		return
	}
	if err != nil || len(got) != 5*blocks+1 {
		t.Fatalf("offset %d: %d events, %v; want %d and a notice", offset, len(got), err, 5*blocks)
	}
	if notice, ok := got[5*blocks].(*Notice); !ok || !notice.Incomplete || !cmp.Equal(got[5*blocks-1], events[5*blocks-1]) {
		t.Fatalf("offset %d: ends with %+v, %+v", offset, got[5*blocks-1], got[5*blocks])
	}
}

func TestCutOrDamagedAnywhere(t *testing.T) {
	events := randomEvents(t, 1)
	whole := record(t, events, 5)
	for offset := range whole {
		checkPrefix(t, whole[:offset], whole, events, offset)
		damaged := slices.Clone(whole)
		damaged[offset] ^= 0x10
		checkPrefix(t, damaged, whole, events, offset)
	}
}

func TestTwoRecordingsInOneFile(t *testing.T) {
	one := record(t, []Event{&Start{}, &Stop{}}, 5)
	got, err := replay(slices.Concat(one, one))
	if err != nil || len(got) != 3 || !strings.Contains(got[2].(*Notice).Text, "one recording to a file") {
		t.Errorf("got %+v, %v", got, err)
	}
}

// fileOf wraps raw bytes in a block whose checksums are right.
func fileOf(t testing.TB, data []byte) []byte {
	var file bytes.Buffer
	w := NewWriter(&file)
	w.codec.data = slices.Clone(data)
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestRefusals(t *testing.T) {
	withHeader := func(change func(*blockHeader)) []byte {
		file := fileOf(t, make([]byte, 1000))
		header, _, _ := parseBlockHeader(file[fileHeaderSize:][:blockHeaderSize])
		change(&header)
		header.put(file[fileHeaderSize:])
		return file
	}
	notZstd := []byte(magic + "\x02\x00\x00\x00" + strings.Repeat("x", blockHeaderSize+3))
	blockHeader{3, 3, crc32.Checksum([]byte("xxx"), castagnoli), blockPlace{}}.put(notZstd[fileHeaderSize:])
	for name, test := range map[string]struct {
		file []byte
		want string
	}{
		"empty":          {nil, "not a qtrace recording"},
		"foreign":        {[]byte("PERFILE2 and so on"), "not a qtrace recording"},
		"newer":          {[]byte(magic + "\x03\x00\x00\x00"), "format version 3"},
		"no block":       {[]byte(magic + "\x01\x00\x00\x00"), "cut short before its first event"},
		"huge stored":    {withHeader(func(h *blockHeader) { h.stored = 1 << 31 }), "the limit is 4 MiB"},
		"huge expanded":  {withHeader(func(h *blockHeader) { h.expanded = maxBlock + 1 }), "the limit is 4 MiB"},
		"expands more":   {withHeader(func(h *blockHeader) { h.expanded = 10 }), "does not expand"},
		"not zstd":       {notZstd, "does not expand"},
		"long event":     {fileOf(t, []byte{61, 0, 0, 0, 9}), "past the end"},
		"cut field":      {fileOf(t, []byte{stopTag, 0, 0, 0, 1, 0x80, 0}), "past the end"},
		"no event":       {fileOf(t, []byte{stringTag, 1, 'x'}), "past the end"},
		"huge cause":     {fileOf(t, []byte{faultTag | newClass, 0, 0, 0, 0x80, 2, 0, 0}), "256 is too large for a trace.Cause"},
		"unknown string": {fileOf(t, []byte{faultTag | newMapping, 0, 0, 0, 9}), "never defined"},
		"long string":    {fileOf(t, []byte{stringTag, 99}), "past the end"},
	} {
		if _, err := replay(test.file); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

type smallDisk struct {
	bytes.Buffer
	room int
}

func (d *smallDisk) Write(b []byte) (int, error) {
	n, _ := d.Buffer.Write(b[:min(len(b), d.room-d.Len())])
	if n < len(b) {
		d.room = 1 << 20 // space that comes back must not be used: there would be a hole
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestFullDisk(t *testing.T) {
	events := randomEvents(t, 2)
	whole := record(t, events, 5)
	disk := &smallDisk{room: len(whole) / 2}
	w := NewWriter(disk)
	for i, event := range events {
		if w.Write(event); i%5 == 4 {
			_ = w.Flush()
		}
	}
	if err := w.Close(); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Close: %v", err)
	}
	checkPrefix(t, disk.Bytes(), whole, events, len(whole)/2)
}

func TestEventTooLarge(t *testing.T) {
	var file bytes.Buffer
	w := NewWriter(&file)
	w.Write(&Start{})
	w.Write(&Notice{Text: strings.Repeat("x", maxBlock)})
	if err := w.Close(); err == nil || !strings.Contains(err.Error(), "does not fit") {
		t.Errorf("Close: %v", err)
	}
	if got, err := replay(file.Bytes()); err != nil || len(got) != 2 {
		t.Errorf("got %d events, %v; want the first and a notice", len(got), err)
	}
}

// isUnknownValueNotice finds the notice that each reading adds again.
func isUnknownValueNotice(event Event) bool {
	notice, ok := event.(*Notice)
	return ok && notice.Text == unknownNotices[unknownValue].Text
}

// FuzzReader takes its input both as a file and as the contents of a block,
// since a fuzzer would never get past the checksums.
func FuzzReader(f *testing.F) {
	events := randomEvents(f, 1)
	f.Add(record(f, events, 5))
	for _, event := range events {
		w := NewWriter(nil)
		w.Write(event)
		f.Add(w.codec.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = replay(data)
		old := newDecoder(1)
		for old.data = data; old.err == nil; {
			old.decode()
		}
		if events, err := replay(fileOf(t, data)); err == nil && !slices.ContainsFunc(events, isUnknownValueNotice) {
			checkRoundTrip(t, append(events, &Stop{}))
		}
	})
}
