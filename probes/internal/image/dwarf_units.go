package image

import (
	"cmp"
	"debug/dwarf"
	"slices"
)

// span is the addresses from start up to, and without, end.
type span struct{ start, end uint64 }

// isDiscarded reports whether the linker dropped the code at an address. It leaves 0, 1 or -1 in its place.
func isDiscarded(address uint64) bool { return address <= 1 || address >= 1<<63 }

// A unitSpan is some code of the unit at an offset.
type unitSpan struct {
	span
	unit uint64
}

// An abbreviation is the layout of an entry.
type abbreviation struct {
	tag         dwarf.Tag
	hasChildren bool
	attributes  []attribute
}

type attribute struct {
	name     dwarf.Attr
	form     form
	constant int64 // of formImplicitConst
}

// entry has the attributes that lines depend on.
type entry struct {
	*abbreviation // nil for the entry that ends a list of children

	low, high, ranges, callFile, callLine value
	// Only the first entry of a unit has these.
	lineTable, folder, addressBase, rangeBase, stringBase value
}

// unit is a compilation unit, whose first entry has been read.
type unit struct {
	file *dwarfFile
	encoding
	data          *cursor
	abbreviations map[uint64]*abbreviation
	root          entry
}

// readAbbreviations reads a table, as far as the code that is wanted if that is not 0.
func (d *dwarfFile) readAbbreviations(offset, only uint64) (table map[uint64]*abbreviation) {
	const maxAbbreviations, maxAttributes = 1 << 15, 64
	d.abbrev.parse(offset, func(c *cursor) {
		table = map[uint64]*abbreviation{}
		var attributes []attribute
		for code := c.uleb(); code != 0 && !c.failed && len(table) < maxAbbreviations; code = c.uleb() {
			tag, hasChildren := dwarf.Tag(c.uleb()), c.byte() != 0
			for attributes = attributes[:0]; ; {
				a := attribute{name: dwarf.Attr(c.uleb()), form: form(c.uleb())}
				if a.form == formImplicitConst {
					a.constant = c.sleb()
				}
				if a.form == 0 {
					break
				}
				if attributes = append(attributes, a); len(attributes) > maxAttributes {
					return
				}
			}
			if only == 0 || code == only {
				table[code] = &abbreviation{tag, hasChildren, slices.Clone(attributes)}
			}
			if code == only {
				return
			}
		}
	})
	return table
}

// openUnit returns the offset of the next unit, or 0 after the last. The unit is nil if it describes no
// code or cannot be read. Unless whole, it has only its first entry.
func (d *dwarfFile) openUnit(offset uint64, whole bool) (u *unit, next uint64) {
	const compile, partial, skeleton = 1, 3, 4
	const lengthBytes, firstEntryBytes = 12, 4096
	c := d.info.at(offset, lengthBytes)
	length, offsetBytes := c.unitLength()
	if c.failed || length == 0 || length > 1<<40 {
		return nil, 0
	}
	offset += c.at
	if next = offset + length; !whole {
		length = min(length, firstEntryBytes)
	}
	c = d.info.at(offset, length)
	u = &unit{file: d, encoding: encoding{c.uint(2), offsetBytes}, data: c}
	var table uint64
	var size byte
	kind := byte(compile)
	if u.version < 5 {
		table, size = c.uint(offsetBytes), c.byte()
	} else if kind, size, table = c.byte(), c.byte(), c.uint(offsetBytes); kind == skeleton {
		c.take(8)
	}
	if u.version < 2 || u.version > 5 || size != addressBytes || kind != compile && kind != partial && kind != skeleton {
		return nil, next
	}
	var only uint64
	if ahead := *c; !whole {
		only = ahead.uleb()
	}
	u.abbreviations = d.readAbbreviations(table, only)
	if !u.next(&u.root) || u.root.abbreviation == nil {
		return nil, next
	}
	return u, next
}

// next reads an entry, and reports whether there was one.
func (u *unit) next(e *entry) bool {
	*e = entry{}
	code := u.data.uleb()
	if code == 0 {
		return !u.data.failed
	}
	if e.abbreviation = u.abbreviations[code]; e.abbreviation == nil || !u.file.spend(uint64(len(e.attributes))) {
		return false
	}
	for _, a := range e.attributes {
		v := u.read(u.data, a.form)
		if a.form == formImplicitConst {
			v.number = uint64(a.constant)
		}
		switch a.name {
		case dwarf.AttrLowpc:
			e.low = v
		case dwarf.AttrHighpc:
			e.high = v
		case dwarf.AttrRanges:
			e.ranges = v
		case dwarf.AttrCallFile:
			e.callFile = v
		case dwarf.AttrCallLine:
			e.callLine = v
		case dwarf.AttrStmtList:
			e.lineTable = v
		case dwarf.AttrCompDir:
			e.folder = v
		case dwarf.AttrAddrBase:
			e.addressBase = v
		case dwarf.AttrRnglistsBase:
			e.rangeBase = v
		case dwarf.AttrStrOffsetsBase:
			e.stringBase = v
		default:
		}
	}
	return !u.data.failed
}

func (u *unit) addressAt(index uint64) uint64 {
	return u.file.addresses.at(u.root.addressBase.number+index*addressBytes, addressBytes).uint(addressBytes)
}

func (u *unit) address(v value) uint64 {
	if v.form.isAddressIndex() {
		return u.addressAt(v.number)
	}
	return v.number
}

// text returns a string that was read from c, or "" if it lies in another file.
func (u *unit) text(c *cursor, v value) string {
	switch {
	case v.form == formString:
		return string((&cursor{data: c.data[v.number:min(v.number+1<<maxShownLog2, uint64(len(c.data)))]}).text())
	case v.form == formStrp:
		return u.file.strings.text(v.number)
	case v.form == formLineStrp:
		return u.file.lineStrings.text(v.number)
	case v.form.isStringIndex():
		return u.file.strings.text(u.file.stringOffsets.at(u.root.stringBase.number+v.number*u.offsetBytes, u.offsetBytes).uint(u.offsetBytes))
	}
	return ""
}

// spans returns the code of an entry that the linker has kept.
func (u *unit) spans(e *entry) (spans []span) {
	add := func(base, start, end uint64) {
		if !isDiscarded(base+start) && start < end && len(spans) < maxUnitSpans {
			spans = append(spans, span{base + start, base + end})
		}
	}
	switch at := e.ranges.number; {
	case e.ranges.form == 0 && (e.high.form == formAddr || e.high.form.isAddressIndex()):
		add(0, u.address(e.low), u.address(e.high))
	case e.ranges.form == 0:
		add(u.address(e.low), 0, e.high.number)
	case u.version < 5:
		u.file.ranges.parse(at, func(c *cursor) { spans = nil; u.readRanges(c, add) })
	default:
		if base := u.root.rangeBase.number; e.ranges.form == formRnglistx {
			at = base + u.file.rangeLists.at(base+at*u.offsetBytes, u.offsetBytes).uint(u.offsetBytes)
		}
		u.file.rangeLists.parse(at, func(c *cursor) { spans = nil; u.readRangeList(c, add) })
	}
	return spans
}

// readRanges reads a list in .debug_ranges.
func (u *unit) readRanges(c *cursor, add func(base, start, end uint64)) {
	for base := u.address(u.root.low); ; {
		switch start, end := c.uint(addressBytes), c.uint(addressBytes); {
		case c.failed || start == 0 && end == 0:
			return
		case start == ^uint64(0):
			base = end
		default:
			add(base, start, end)
		}
	}
}

// readRangeList reads a list in .debug_rnglists.
func (u *unit) readRangeList(c *cursor, add func(base, start, end uint64)) {
	const baseIndex, startEndIndex, startIndexLength, offsetPair, baseAddress, startEnd, startLength = 1, 2, 3, 4, 5, 6, 7
	for base, baseDiscarded := u.address(u.root.low), false; ; {
		switch c.byte() {
		case baseIndex:
			base = u.addressAt(c.uleb())
			baseDiscarded = isDiscarded(base)
		case baseAddress:
			base = c.uint(addressBytes)
			baseDiscarded = isDiscarded(base)
		case offsetPair:
			if start, end := c.uleb(), c.uleb(); !baseDiscarded {
				add(base, start, end)
			}
		case startEndIndex:
			add(0, u.addressAt(c.uleb()), u.addressAt(c.uleb()))
		case startIndexLength:
			add(u.addressAt(c.uleb()), 0, c.uleb())
		case startEnd:
			add(0, c.uint(addressBytes), c.uint(addressBytes))
		case startLength:
			add(c.uint(addressBytes), 0, c.uleb())
		default:
			return
		}
	}
}

// indexUnits reads the first entry of each unit. .debug_aranges would be quicker, but clang and Go write none.
func (d *dwarfFile) indexUnits() {
	for offset := uint64(0); len(d.index) < maxUnitSpans; {
		u, next := d.openUnit(offset, false)
		if u != nil {
			for _, s := range u.spans(&u.root) {
				d.index = append(d.index, unitSpan{s, offset})
			}
		}
		if offset = next; next == 0 {
			break
		}
	}
	slices.SortStableFunc(d.index, func(a, b unitSpan) int { return cmp.Compare(a.start, b.start) })
}

// An inlinedCall is some code that a function has from one of its own lines.
type inlinedCall struct {
	span
	file, line uint32
}

// inlinedCalls reads the rest of a unit, and reports whether it came to the end.
// It leaves out the calls that lie within other inlined calls.
func (u *unit) inlinedCalls() (calls []inlinedCall, all bool) {
	if !u.root.hasChildren {
		return nil, true
	}
	var e entry
	// skipBelow is the depth of the entry whose children do not matter, or 0.
	for depth, skipBelow := 1, 0; depth > 0; {
		if len(calls) >= maxRows || !u.next(&e) {
			return nil, false
		}
		if e.abbreviation == nil {
			if depth--; depth == skipBelow {
				skipBelow = 0
			}
			continue
		}
		skip := false
		switch {
		case skipBelow != 0:
		case e.tag == dwarf.TagSubprogram:
			skip = e.low.form != 0 && isDiscarded(u.address(e.low))
		case e.tag == dwarf.TagInlinedSubroutine:
			skip = true
			for _, s := range u.spans(&e) {
				calls = append(calls, inlinedCall{s, uint32(e.callFile.number), uint32(e.callLine.number)})
			}
		}
		if e.hasChildren {
			if skip {
				skipBelow = depth
			}
			depth++
		}
	}
	slices.SortStableFunc(calls, func(a, b inlinedCall) int { return cmp.Compare(a.start, b.start) })
	return calls, true
}
