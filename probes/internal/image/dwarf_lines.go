package image

import (
	"cmp"
	"path"
	"slices"
)

// A lineRow gives the line of the code from its address to that of the next row. Line 0 is no line.
type lineRow struct {
	address    uint64
	file, line uint32
}

// lineHeader is what the program of a line table depends on.
type lineHeader struct {
	step, lineRange uint64
	lineBase        int8
	firstSpecial    byte
	operands        []byte // of each standard opcode, from 1 on
}

// readLineTable returns the files of the unit by their numbers, and its rows by address.
func (u *unit) readLineTable() (files []string, rows []lineRow) {
	const lengthBytes = 12
	if u.root.lineTable.form == 0 {
		return nil, nil
	}
	c := u.file.line.at(u.root.lineTable.number, lengthBytes)
	length, offsetBytes := c.unitLength()
	c = u.file.line.at(u.root.lineTable.number+c.at, length)
	e := encoding{c.uint(2), offsetBytes}
	if e.version >= 5 {
		c.take(2) // the sizes of an address and of a segment selector
	}
	header := &cursor{data: c.take(c.uint(offsetBytes))}
	h := lineHeader{step: header.uint(1)}
	if e.version >= 4 {
		header.byte() // operations in an instruction, which is 1 but for VLIW
	}
	header.byte() // whether a row starts a statement
	h.lineBase, h.lineRange, h.firstSpecial = int8(header.byte()), header.uint(1), header.byte()
	h.operands = header.take(uint64(h.firstSpecial) - 1)
	if header.failed || h.lineRange == 0 || e.version < 2 || e.version > 5 {
		return nil, nil
	}
	return u.readFiles(header, e), h.run(c)
}

// maxSourceFiles bounds the files, and the folders, of one unit.
const maxSourceFiles = 1 << 13

func (u *unit) readFiles(c *cursor, e encoding) (files []string) {
	root := u.text(u.data, u.root.folder)
	var folders []string
	addFolder := func(name string, _ uint64) { folders = append(folders, within(root, name)) }
	addFile := func(name string, folder uint64) {
		if folder < uint64(len(folders)) {
			name = within(folders[folder], name)
		}
		files = append(files, name)
	}
	if e.version >= 5 {
		u.readNames(c, e, func(name string, _ uint64) {
			if len(folders) == 0 { // the first is the unit's own
				root, name = name, "."
			}
			addFolder(name, 0)
		})
		u.readNames(c, e, addFile)
		return files
	}
	folders, files = []string{root}, []string{""}
	for name := c.text(); len(name) > 0 && len(folders) < maxSourceFiles; name = c.text() {
		addFolder(string(name), 0)
	}
	for name := c.text(); len(name) > 0 && len(files) < maxSourceFiles; name = c.text() {
		folder, _, _ := c.uleb(), c.uleb(), c.uleb() // its time and its size follow
		addFile(string(name), folder)
	}
	return files
}

// within puts a relative name into a folder. Of a path that is too long it keeps the end.
func within(folder, name string) string {
	if name != "" && !path.IsAbs(name) {
		name = path.Join(folder, name)
	}
	if excess := len(name) - 1<<maxShownLog2; excess > 0 {
		return string([]byte(name[excess:]))
	}
	return name
}

// readNames reads a list of folders or files of version 5, which describes its own layout.
func (u *unit) readNames(c *cursor, e encoding, add func(name string, folder uint64)) {
	const isPath, isFolder = 1, 2
	type column struct {
		content uint64
		form    form
	}
	columns := make([]column, c.byte())
	for i := range columns {
		columns[i] = column{c.uleb(), form(c.uleb())}
	}
	for range min(c.uleb(), maxSourceFiles) {
		var name, folder value
		for _, column := range columns {
			switch v := e.read(c, column.form); column.content {
			case isPath:
				name = v
			case isFolder:
				folder = v
			}
		}
		if c.failed || !u.file.spend(uint64(len(columns))) {
			return
		}
		add(u.text(c, name), folder.number)
	}
}

// The opcodes of a line program that change the address, the file or the line.
const (
	lineExtended     = 0
	lineCopy         = 1
	lineAdvancePC    = 2
	lineAdvanceLine  = 3
	lineSetFile      = 4
	lineConstAddPC   = 8
	lineFixedAdvance = 9

	lineEndSequence = 1
	lineSetAddress  = 2
)

// run returns the rows of a program's whole sequences, but for those of discarded code.
func (h lineHeader) run(c *cursor) []lineRow {
	var sequences [][]lineRow
	var rows []lineRow
	fresh := lineRow{file: 1, line: 1}
	state, total := fresh, 0
	emit := func() {
		if last := len(rows) - 1; last >= 0 && rows[last].address == state.address {
			rows[last] = state
		} else if last < 0 || rows[last].file != state.file || rows[last].line != state.line {
			rows, total = append(rows, state), total+1
		}
	}
	for c.more() && total < maxRows {
		switch opcode := c.byte(); {
		case opcode >= h.firstSpecial:
			special := uint64(opcode - h.firstSpecial)
			state.address += special / h.lineRange * h.step
			state.line += uint32(int32(h.lineBase) + int32(special%h.lineRange))
			emit()
		case opcode == lineExtended:
			switch operation := (cursor{data: c.take(c.uleb())}); operation.byte() {
			case lineSetAddress:
				state.address = operation.uint(addressBytes)
			case lineEndSequence:
				state.line = 0
				if emit(); len(rows) > 1 && !isDiscarded(rows[0].address) {
					sequences = append(sequences, rows)
				}
				rows, state = nil, fresh
			}
		case opcode == lineCopy:
			emit()
		case opcode == lineAdvancePC:
			state.address += c.uleb() * h.step
		case opcode == lineAdvanceLine:
			state.line += uint32(c.sleb())
		case opcode == lineSetFile:
			state.file = uint32(c.uleb())
		case opcode == lineConstAddPC:
			state.address += uint64(255-h.firstSpecial) / h.lineRange * h.step
		case opcode == lineFixedAdvance:
			state.address += c.uint(2)
		default:
			for range h.operands[opcode-1] {
				c.uleb()
			}
		}
	}
	slices.SortStableFunc(sequences, func(a, b []lineRow) int { return cmp.Compare(a[0].address, b[0].address) })
	return slices.Concat(sequences...)
}
