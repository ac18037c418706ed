package driver

import (
	"encoding/binary"

	"qtrace/trace"
)

// ControlRequest is a call on a uverbs file, as a program passed it. Its layouts are the kernel's ABI.
type ControlRequest struct {
	// Command is one of enum ib_uverbs_write_cmds, sent by write or inside an ioctl. For any other value, Type and Method count.
	Command uint32
	Type    ObjectType
	Method  uint16
	// Data is the start of the command's struct, or of a DEVX firmware command.
	Data []byte
	// Attribute returns a method's attribute of up to 8 bytes.
	Attribute func(id uint16) (value uint64, ok bool)
}

// Control is what a call asks for.
type Control struct {
	Action trace.Action
	// Object is none in a call that changes or destroys a DEVX object, whose type only its handle tells.
	Object trace.Object
	Handle uint32 // of the object, unless the call creates it

	Address, Bytes      uint64
	Access              trace.Access
	HasRange, HasAccess bool
	DMABuf              bool
}

// NoCommand is [ControlRequest.Command] for a method.
const NoCommand = 0xff

// commands has the offset of the handle in the struct of each. bpf/hooks/control.h lists them too.
var commands = map[uint32]struct {
	action trace.Action
	object trace.Object
	handle int
}{
	9:  {trace.ActionRegister, trace.ObjectMR, 0},
	11: {trace.ActionReregister, trace.ObjectMR, 8},
	13: {trace.ActionDeregister, trace.ObjectMR, 0},
	18: {trace.ActionCreate, trace.ObjectCQ, 0},
	19: {trace.ActionModify, trace.ObjectCQ, 8}, // RESIZE_CQ
	57: {trace.ActionModify, trace.ObjectCQ, 0},
	20: {trace.ActionDestroy, trace.ObjectCQ, 8},
	24: {trace.ActionCreate, trace.ObjectQP, 0},
	40: {trace.ActionCreate, trace.ObjectQP, 0}, // OPEN_QP
	26: {trace.ActionModify, trace.ObjectQP, 64},
	27: {trace.ActionDestroy, trace.ObjectQP, 8},
	32: {trace.ActionCreate, trace.ObjectSRQ, 0},
	39: {trace.ActionCreate, trace.ObjectSRQ, 0}, // CREATE_XSRQ
	33: {trace.ActionModify, trace.ObjectSRQ, 0},
	35: {trace.ActionDestroy, trace.ObjectSRQ, 8},
	52: {trace.ActionCreate, trace.ObjectWQ, 0},
	53: {trace.ActionModify, trace.ObjectWQ, 4},
	54: {trace.ActionDestroy, trace.ObjectWQ, 4},
}

type method struct {
	kind ObjectType
	id   uint16
}

// registration has the ids of the attributes of a method that registers memory. None of them is 0, which is the handle's.
type registration struct{ address, bytes, access, dmabuf, dmabufOffset uint16 }

// driverIDs is where the methods and attributes start that each driver numbers for itself.
const driverIDs = 0x1000

var methods = map[method]struct {
	action trace.Action
	object trace.Object
	registration
}{
	{TypeCQ, 0}:  {action: trace.ActionCreate, object: trace.ObjectCQ},
	{TypeCQ, 1}:  {action: trace.ActionDestroy, object: trace.ObjectCQ},
	{TypeQP, 0}:  {action: trace.ActionCreate, object: trace.ObjectQP},
	{TypeQP, 1}:  {action: trace.ActionDestroy, object: trace.ObjectQP},
	{TypeSRQ, 0}: {action: trace.ActionCreate, object: trace.ObjectSRQ},
	{TypeSRQ, 1}: {action: trace.ActionDestroy, object: trace.ObjectSRQ},
	{TypeWQ, 0}:  {action: trace.ActionCreate, object: trace.ObjectWQ},
	{TypeWQ, 1}:  {action: trace.ActionDestroy, object: trace.ObjectWQ},

	{TypeMR, 0}: {trace.ActionRegister, trace.ObjectMR, registration{access: 4}}, // of the device's own memory
	{TypeMR, 1}: {action: trace.ActionDeregister, object: trace.ObjectMR},
	{TypeMR, 4}: {trace.ActionRegister, trace.ObjectMR, registration{bytes: 3, access: 6, dmabuf: 5, dmabufOffset: 2}},
	{TypeMR, 5}: {trace.ActionRegister, trace.ObjectMR, registration{address: 4, bytes: 5, access: 6, dmabuf: 7, dmabufOffset: 8}},

	{TypeDEVXObject, driverIDs}:     {action: trace.ActionCreate},
	{TypeDEVXObject, driverIDs + 1}: {action: trace.ActionDestroy},
	{TypeDEVXObject, driverIDs + 2}: {action: trace.ActionModify},
	{TypeDEVXUmem, driverIDs}: {trace.ActionRegister, trace.ObjectDEVX, registration{
		address: driverIDs + 1, bytes: driverIDs + 2, access: driverIDs + 3, dmabuf: driverIDs + 6, dmabufOffset: driverIDs + 1,
	}},
	{TypeDEVXUmem, driverIDs + 1}: {action: trace.ActionDeregister, object: trace.ObjectDEVX},
}

// ParseControl is not ok for a call that concerns no registration and no queue.
func ParseControl(request ControlRequest) (c Control, ok bool) {
	if request.Command != NoCommand {
		return parseCommand(request.Command, request.Data)
	}
	m, ok := methods[method{request.Type, request.Method}]
	if !ok {
		return c, false
	}
	c.Action, c.Object = m.action, m.object
	attribute := func(id uint16) uint64 {
		value, _ := request.Attribute(id)
		return value
	}
	if !c.Action.Creates() {
		c.Handle = uint32(attribute(request.Method & driverIDs))
	}
	if m.access != 0 {
		c.Access, c.HasAccess = trace.Access(attribute(m.access)), true
	}
	if m.bytes != 0 {
		address := m.address
		if _, c.DMABuf = request.Attribute(m.dmabuf); c.DMABuf {
			address = m.dmabufOffset
		}
		c.Address, c.Bytes, c.HasRange = attribute(address), attribute(m.bytes), true
	}
	if request.Type == TypeDEVXObject && c.Action.Creates() {
		c.Object, ok = devxQueueType(uint16(devxOpcode.of(request.Data)))
	}
	return c, ok
}

func parseCommand(number uint32, data memory) (c Control, ok bool) {
	const newRange, newAccess = 1, 4 // IB_MR_REREG_TRANS and IB_MR_REREG_ACCESS
	command, ok := commands[number]
	if !ok {
		return c, false
	}
	c.Action, c.Object = command.action, command.object
	if !c.Action.Creates() {
		c.Handle = data.uint32(command.handle)
	}
	switch c.Action {
	case trace.ActionRegister:
		c.Address, c.Bytes, c.Access = data.word(8), data.word(16), trace.Access(data.uint32(36))
		c.HasRange, c.HasAccess = true, true
	case trace.ActionReregister:
		c.Address, c.Bytes, c.Access = data.word(16), data.word(24), trace.Access(data.uint32(44))
		c.HasRange, c.HasAccess = data.uint32(12)&newRange != 0, data.uint32(12)&newAccess != 0
	}
	return c, true
}

// devxQueueType returns the type of queue that a firmware command makes, if any.
func devxQueueType(opcode uint16) (trace.Object, bool) {
	if opcode == devxCreateXRCSRQ { // a queue whose command is not read
		return trace.ObjectSRQ, true
	}
	queue, ok := ParseDEVX(binary.BigEndian.AppendUint16(nil, opcode))
	return queue.Object, ok
}
