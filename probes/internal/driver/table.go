package driver

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtrace/trace"
)

// The limits of the BPF walker.
const (
	MaxSteps  = 6
	MaxFields = 32
	MaxRanges = 6
)

// OnePage stands in for the index of a length where a range is one page long.
const OnePage = 0xff

// Path leads from a root address to an integer. Each step but the last loads
// the pointer at its offset, and a null one makes the value 0. The last step
// reads Size bytes. With no steps the field is absent, and 0.
//
// If IndexStride is not 0, the last offset grows by that many bytes for each
// unit of value[IndexField] >> IndexShift, IndexField being an earlier path.
type Path struct {
	Offsets                [MaxSteps]int32
	Steps, Size            uint8
	IndexField, IndexShift uint8
	IndexStride            uint16
}

// Table says what to read for one type of object of one driver.
type Table struct {
	Driver ID
	Type   ObjectType
	Paths  []Path // from the ib_uobject
	// Ranges are the indexes in Paths of an address and a length that cover
	// rings. They are a superset: a pair may be of a union's other variant.
	Ranges [][2]uint8

	identify, describe describer
	// absent are the optional fields that this kernel lacks. A misspelt one shows only here.
	absent []string
}

// Describe interprets the values of the table's paths. Missing ones count as 0.
func (t *Table) Describe(values []uint64) Object {
	var o Object
	t.identify(values, &o)
	if t.describe != nil && !o.Alias {
		t.describe(values, &o)
	}
	return o
}

// Problem says why a driver, or one type of its objects, has no table or only part of one.
type Problem struct {
	Driver ID
	Err    error
	// Partial means that the object has its table, and only its doorbell records are not named.
	Partial bool
}

func (p Problem) String() string { return p.Driver.String() + ": " + p.Err.Error() }

// Tables returns a table for each type of object of each driver that has BTF,
// and one per type for [Any], which gives an object's number and no rings.
func (t *Types) Tables() (tables []*Table, problems []Problem) {
	if t.absent {
		return nil, nil
	}
	tables, problems = t.build(&generic, nil)
	for _, d := range drivers {
		own, more := t.driverTables(d)
		tables, problems = append(tables, own...), append(problems, more...)
	}
	return tables, problems
}

var generic = driver{id: Any, name: "unknown", objects: []objectLayout{{kind: TypeCQ}, {kind: TypeQP}, {kind: TypeSRQ}, {kind: TypeMR}, {kind: TypeWQ}}}

func (t *Types) driverTables(d *driver) ([]*Table, []Problem) {
	modules, err := t.modulesDefining(d.marker)
	if err != nil {
		return nil, []Problem{{Driver: d.id, Err: err}}
	}
	if len(modules) == 0 {
		return nil, nil
	}
	tables, problems := t.build(d, modules[0])
	for _, other := range modules[1:] {
		theirs, _ := t.build(d, other)
		if !slices.EqualFunc(tables, theirs, func(a, b *Table) bool { return slices.Equal(a.Paths, b.Paths) }) {
			return nil, []Problem{{Driver: d.id, Err: fmt.Errorf("%s and %s define struct %s differently; keep only the one that drives the device", modules[0].path, other.path, d.marker)}}
		}
	}
	return tables, problems
}

func (t *Types) build(d *driver, own *module) (tables []*Table, problems []Problem) {
	r := resolver{t, own}
	for _, object := range d.objects {
		if object.optional {
			if _, err := r.lookUp(object.container); errors.Is(err, errNoType) {
				continue
			}
		}
		b := &builder{resolver: r, table: &Table{Driver: d.id, Type: object.kind}}
		b.table.identify = identify(scope{builder: b}, object)
		if object.layout != nil {
			cast := object.container
			if object.member != "" {
				cast += ":" + object.member
			}
			b.table.describe = object.layout(scope{builder: b, prefix: "object.(" + cast + ")."})
		}
		if len(b.table.Paths) > MaxFields || len(b.table.Ranges) > MaxRanges {
			b.fail(errors.New("too many fields for the walker"))
		}
		if err := cmp.Or(b.err, b.partial); err != nil {
			problems = append(problems, Problem{d.id, fmt.Errorf("%s: %w", b.table.Describe(nil).Object, err), b.err == nil})
		}
		if b.err == nil {
			tables = append(tables, b.table)
		}
	}
	return tables, problems
}

// identify lays out what the core knows of an object, whatever its driver.
func identify(uobject scope, layout objectLayout) describer {
	object := layout.object
	var number, key, self, realQP field
	switch layout.kind {
	case TypeCQ:
		object, number = trace.ObjectCQ, uobject.field("object.(ib_cq).res.id")
	case TypeQP:
		object, number = trace.ObjectQP, uobject.field("object.(ib_qp).qp_num")
		self, realQP = uobject.field("object"), uobject.field("object.(ib_qp).real_qp")
	case TypeSRQ:
		// Linux 5.10 gives an SRQ no number.
		object, number = trace.ObjectSRQ, uobject.field("object.(ib_srq).res.id", "id")
	case TypeWQ:
		object, number = trace.ObjectWQ, uobject.field("object.(ib_wq).wq_num")
	case TypeMR:
		object, number = trace.ObjectMR, uobject.field("object.(ib_mr).res.id")
		key = uobject.field("object.(ib_mr).lkey")
	default:
		number = uobject.field("id")
	}
	return func(v values, o *Object) {
		o.Object, o.Number, o.Key = object, uint32(v.of(number)), uint32(v.of(key))
		// Such a QP is a bare ib_qp, with no driver's struct around it.
		o.Alias = v.of(self) != v.of(realQP)
	}
}

// field stands for one value that the walker reads. The zero field is absent.
type field struct {
	present bool
	index   uint8
	bits    bitRange
}

type values []uint64

// of returns the value of a field, or 0 if it is absent.
func (v values) of(f field) uint64 {
	if !f.present || int(f.index) >= len(v) {
		return 0
	}
	if f.bits.width == 0 {
		return v[f.index]
	}
	return v[f.index] >> f.bits.shift & (1<<f.bits.width - 1)
}

// builder collects the fields of a table, and the first required one that is missing.
type builder struct {
	resolver
	table *Table
	err   error
	// partial says why the table does not name all of the object's memory.
	partial error
}

func (b *builder) fail(err error) { b.err = cmp.Or(b.err, err) }

func (b *builder) add(path Path, bits bitRange) field {
	i := slices.Index(b.table.Paths, path)
	if i < 0 {
		i = len(b.table.Paths)
		b.table.Paths = append(b.table.Paths, path)
	}
	return field{true, uint8(i), bits}
}

// watch has BPF keep the details of faults in a range. An absent length means one page.
func (b *builder) watch(address, length field) {
	pair := [2]uint8{address.index, OnePage}
	if length.present {
		pair[1] = length.index
	}
	if address.present && !slices.Contains(b.table.Ranges, pair) {
		b.table.Ranges = append(b.table.Ranges, pair)
	}
}

// scope names fields relative to one struct, in the syntax of resolver.resolve.
type scope struct {
	*builder
	prefix      string
	mayBeAbsent bool
}

// optional returns a scope whose fields may be absent.
func (s scope) optional() scope { return scope{s.builder, s.prefix, true} }

// uobject returns the scope of the ib_uobject.
func (s scope) uobject() scope { return scope{s.builder, "", s.mayBeAbsent} }

// find resolves the first of the alternatives that this kernel has.
func (s scope) find(alternatives ...string) (resolved, bool) {
	var first error
	for _, name := range alternatives {
		found, err := s.resolve("ib_uobject", s.prefix+name)
		if err == nil {
			return found, true
		}
		first = cmp.Or(first, err)
	}
	if !s.mayBeAbsent {
		s.fail(first)
	} else if len(alternatives) > 0 {
		s.table.absent = append(s.table.absent, alternatives[0])
	}
	return resolved{}, false
}

// has reports whether this kernel has a field.
func (s scope) has(name string) bool {
	_, err := s.resolve("ib_uobject", s.prefix+name)
	return err == nil
}

func (s scope) field(alternatives ...string) field {
	found, ok := s.find(alternatives...)
	if !ok {
		return field{}
	}
	return s.add(found.path, found.bits)
}

// element is a field of an array's element number index >> shift.
func (s scope) element(name string, index field, shift uint8) field {
	found, ok := s.find(name)
	if !ok || !index.present {
		return field{}
	}
	found.path.IndexField, found.path.IndexShift = index.index, shift
	return s.add(found.path, found.bits)
}
