package image

import "bytes"

// Call frame instructions (DW_CFA_*). The first three hold an operand in their low six bits.
const (
	cfaAdvance = 0x40
	cfaOffset  = 0x80
	cfaRestore = 0xc0

	cfaNop              = 0x00
	cfaAdvance1         = 0x02
	cfaAdvance2         = 0x03
	cfaAdvance4         = 0x04
	cfaOffsetExtended   = 0x05
	cfaRestoreExtended  = 0x06
	cfaUndefined        = 0x07
	cfaSameValue        = 0x08
	cfaRegister         = 0x09
	cfaRememberState    = 0x0a
	cfaRestoreState     = 0x0b
	cfaDefine           = 0x0c
	cfaDefineRegister   = 0x0d
	cfaDefineOffset     = 0x0e
	cfaDefineExpression = 0x0f
	cfaExpression       = 0x10
	cfaOffsetSigned     = 0x11
	cfaDefineSigned     = 0x12
	cfaDefineOffsetSign = 0x13
	cfaValueOffset      = 0x14
	cfaValueOffsetSign  = 0x15
	cfaValueExpression  = 0x16
	cfaNegateRAState    = 0x2d
	cfaArgumentsSize    = 0x2e
)

// DWARF register numbers.
const (
	amd64FP, amd64SP          = 6, 7
	arm64FP, arm64LR, arm64SP = 29, 30, 31
)

const maxRememberedRows = 64

// row is the state of the CFI machine for the registers that unwinding needs.
type row struct {
	register   uint64
	offset     int64
	expression []byte // replaces register and offset
	ra, fp     slot
	signed     bool
}

// machine runs an FDE's instructions as far as one address.
type machine struct {
	cie        *cie
	sp, fp     uint64
	pc, target uint64
	row        row
	initial    row
	remembered []row
}

// cfiRule returns the rule that an FDE gives for an address inside it.
func (img *Image) cfiRule(f fde, address uint64) rule {
	m := machine{cie: &f.cie, sp: amd64SP, fp: amd64FP, pc: f.start, target: address}
	if img.arm64 {
		m.sp, m.fp = arm64SP, arm64FP
	}
	if !m.run(f.cie.program) {
		return rule{}
	}
	m.initial = m.row
	if !m.run(f.program) {
		return rule{}
	}

	if m.row.ra.place == undefined {
		return rule{base: baseEntry}
	}
	r := rule{ra: m.row.ra, fp: m.row.fp, signed: m.row.signed}
	offset := m.row.offset
	switch {
	case m.row.expression != nil && !img.arm64:
		r.base, offset = amd64Expression(m.row.expression, address)
	case m.row.expression != nil:
	case m.row.register == m.sp:
		r.base = baseSP
	case m.row.register == m.fp:
		r.base = baseFP
	}
	if r.base == baseSP && r.fp.place == atFP {
		// GCC leaves this rule standing after the epilogue has restored the register.
		r.fp = slot{place: inRegister}
	}
	if r.ra.place == inFrame && r.ra.offset >= 0 && r.ra.offset < 64 && r.fp.place == inRegister {
		// The frame must include the return address. glibc's lazy resolver for
		// arm64 leaves out the two words that the PLT pushed.
		offset, r.ra.offset = offset+int64(r.ra.offset)+8, -8
	}
	r.offset = int32(offset)
	if int64(r.offset) != offset || r.ra.place == inRegister && (!img.arm64 || f.cie.returnRegister != arm64LR) {
		return rule{}
	}
	return r
}

// Opcodes of DWARF expressions (DW_OP_*).
const (
	opDeref, opAnd, opPlus, opShl, opGE = 0x06, 0x1a, 0x22, 0x24, 0x2a
	opLiteral, opRegister               = 0x30, 0x70
)

// amd64Expression knows the two frame address expressions that GCC and ld write.
func amd64Expression(expression []byte, address uint64) (base, int64) {
	// A PLT entry has pushed one more word from some byte of its 16 on:
	// rsp + 8 + ((rip & 15) >= n) << 3.
	if rest, ok := bytes.CutPrefix(expression, []byte{opRegister + amd64SP, 8, opRegister + 16, 0, opLiteral + 15, opAnd}); ok &&
		len(rest) == 5 && bytes.Equal(rest[1:], []byte{opGE, opLiteral + 3, opShl, opPlus}) {
		if byte(address&15) >= rest[0]-opLiteral {
			return baseSP, 16
		}
		return baseSP, 8
	}
	// A function that realigns its stack stores the frame address: *(rbp + n).
	c := cursor{data: expression}
	if op, offset := c.byte(), c.sleb(); op == opRegister+amd64FP && c.byte() == opDeref && !c.more() {
		return baseStored, offset
	}
	return baseNone, 0
}

func (m *machine) run(program []byte) bool {
	c := cursor{data: program}
	for c.more() && m.pc <= m.target {
		op := c.byte()
		operand := uint64(op & 0x3f)
		if op >= cfaAdvance {
			op &^= 0x3f
		}
		switch op {
		case cfaNop:
		case cfaArgumentsSize:
			c.uleb()
		case cfaAdvance:
			m.pc += operand * m.cie.codeFactor
		case cfaAdvance1, cfaAdvance2, cfaAdvance4:
			m.pc += c.uint(1<<(op-cfaAdvance1)) * m.cie.codeFactor
		case cfaOffset:
			m.save(operand, int64(c.uleb()))
		case cfaOffsetExtended:
			m.save(c.uleb(), int64(c.uleb()))
		case cfaOffsetSigned:
			m.save(c.uleb(), c.sleb())
		case cfaRestore:
			m.restore(operand)
		case cfaRestoreExtended:
			m.restore(c.uleb())
		case cfaSameValue:
			m.set(c.uleb(), slot{place: inRegister})
		case cfaUndefined:
			m.set(c.uleb(), slot{place: undefined})
		case cfaRegister, cfaValueOffset, cfaValueOffsetSign:
			m.set(c.uleb(), slot{place: lost})
			c.uleb()
		case cfaExpression, cfaValueExpression:
			register, expression := c.uleb(), c.take(c.uleb())
			if op == cfaExpression && bytes.Equal(expression, []byte{opRegister + byte(m.fp), 0}) {
				m.set(register, slot{place: atFP})
			} else {
				m.set(register, slot{place: lost})
			}
		case cfaDefine:
			m.row.register, m.row.offset, m.row.expression = c.uleb(), int64(c.uleb()), nil
		case cfaDefineSigned:
			m.row.register, m.row.offset, m.row.expression = c.uleb(), c.sleb()*m.cie.dataFactor, nil
		case cfaDefineRegister:
			m.row.register, m.row.expression = c.uleb(), nil
		case cfaDefineOffset:
			m.row.offset = int64(c.uleb())
		case cfaDefineOffsetSign:
			m.row.offset = c.sleb() * m.cie.dataFactor
		case cfaDefineExpression:
			m.row.expression = c.take(c.uleb())
		case cfaNegateRAState:
			m.row.signed = !m.row.signed
		case cfaRememberState:
			if len(m.remembered) == maxRememberedRows {
				return false
			}
			m.remembered = append(m.remembered, m.row)
		case cfaRestoreState:
			last := len(m.remembered) - 1
			if last < 0 {
				return false
			}
			m.row, m.remembered = m.remembered[last], m.remembered[:last]
		default:
			return false
		}
	}
	return !c.failed
}

func (m *machine) set(register uint64, s slot) {
	switch register {
	case m.cie.returnRegister:
		m.row.ra = s
	case m.fp:
		m.row.fp = s
	}
}

func (m *machine) save(register uint64, factored int64) {
	offset := factored * m.cie.dataFactor
	if int64(int32(offset)) != offset {
		m.set(register, slot{place: lost})
		return
	}
	m.set(register, slot{inFrame, int32(offset)})
}

func (m *machine) restore(register uint64) {
	if register == m.fp {
		m.set(register, m.initial.fp)
	} else {
		m.set(register, m.initial.ra)
	}
}
