package image

// form is how the value of a DWARF attribute is stored.
type form uint64

const (
	formAddr          form = 0x01
	formBlock2        form = 0x03
	formBlock4        form = 0x04
	formData2         form = 0x05
	formData4         form = 0x06
	formData8         form = 0x07
	formString        form = 0x08
	formBlock         form = 0x09
	formBlock1        form = 0x0a
	formData1         form = 0x0b
	formFlag          form = 0x0c
	formSdata         form = 0x0d
	formStrp          form = 0x0e
	formUdata         form = 0x0f
	formRefAddr       form = 0x10
	formRef1          form = 0x11
	formRef2          form = 0x12
	formRef4          form = 0x13
	formRef8          form = 0x14
	formRefUdata      form = 0x15
	formIndirect      form = 0x16
	formSecOffset     form = 0x17
	formExprloc       form = 0x18
	formFlagPresent   form = 0x19
	formStrx          form = 0x1a
	formAddrx         form = 0x1b
	formRefSup4       form = 0x1c
	formStrpSup       form = 0x1d
	formData16        form = 0x1e
	formLineStrp      form = 0x1f
	formRefSig8       form = 0x20
	formImplicitConst form = 0x21
	formLoclistx      form = 0x22
	formRnglistx      form = 0x23
	formRefSup8       form = 0x24
	formStrx1         form = 0x25
	formStrx2         form = 0x26
	formStrx3         form = 0x27
	formStrx4         form = 0x28
	formAddrx1        form = 0x29
	formAddrx2        form = 0x2a
	formAddrx3        form = 0x2b
	formAddrx4        form = 0x2c
	formGNUAddrIndex  form = 0x1f01
	formGNUStrIndex   form = 0x1f02
	formGNURefAlt     form = 0x1f20
	formGNUStrpAlt    form = 0x1f21
)

// A value is an attribute as it is stored. Its form is 0 if the entry lacks it.
type value struct {
	form   form
	number uint64 // for formString, where the text starts in its cursor
}

// encoding is what the sizes of values depend on.
type encoding struct{ version, offsetBytes uint64 }

const addressBytes = 8

// read takes one value. Nothing can follow a form that is not known, so that fails the cursor.
func (e encoding) read(c *cursor, f form) value {
	if f == formIndirect {
		f = form(c.uleb())
	}
	v := value{form: f}
	switch f {
	case formFlagPresent, formImplicitConst:
	case formData1, formRef1, formFlag, formStrx1, formAddrx1:
		v.number = c.uint(1)
	case formData2, formRef2, formStrx2, formAddrx2:
		v.number = c.uint(2)
	case formStrx3, formAddrx3:
		v.number = c.uint(3)
	case formData4, formRef4, formRefSup4, formStrx4, formAddrx4:
		v.number = c.uint(4)
	case formAddr, formData8, formRef8, formRefSig8, formRefSup8:
		v.number = c.uint(8)
	case formStrp, formLineStrp, formSecOffset, formStrpSup, formGNURefAlt, formGNUStrpAlt:
		v.number = c.uint(e.offsetBytes)
	case formRefAddr:
		if e.version == 2 {
			c.take(addressBytes)
		} else {
			c.take(e.offsetBytes)
		}
	case formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUAddrIndex, formGNUStrIndex:
		v.number = c.uleb()
	case formSdata:
		v.number = uint64(c.sleb())
	case formString:
		v.number = c.at
		c.text()
	case formData16:
		c.take(16)
	case formBlock1:
		c.take(c.uint(1))
	case formBlock2:
		c.take(c.uint(2))
	case formBlock4:
		c.take(c.uint(4))
	case formBlock, formExprloc:
		c.take(c.uleb())
	default:
		c.failed = true
	}
	return v
}

func (f form) isAddressIndex() bool {
	return f == formAddrx || f == formGNUAddrIndex || f >= formAddrx1 && f <= formAddrx4
}

func (f form) isStringIndex() bool { return f == formStrx || f >= formStrx1 && f <= formStrx4 }
