package trace

import (
	"fmt"
	"strings"

	"qtrace/internal/enum"
)

// Action is what a [Control] call does to its object.
type Action uint8

// The actions. The first three are of registrations and DEVX umems.
const (
	ActionRegister Action = iota
	ActionReregister
	ActionDeregister
	ActionCreate
	ActionModify // also the resizing of a CQ
	ActionDestroy
)

var actionNames = enum.New[Action]("action", "register", "reregister", "deregister", "create", "modify", "destroy")

func (a Action) String() string { return actionNames.Name(a) }

// Creates reports whether the action makes an object.
func (a Action) Creates() bool { return a == ActionRegister || a == ActionCreate }

// Destroys reports whether the action ends an object.
func (a Action) Destroys() bool { return a == ActionDeregister || a == ActionDestroy }

// Access is a set of the flags of enum ibv_access_flags.
type Access uint32

// The flags of a registration.
const (
	AccessLocalWrite Access = 1 << iota
	AccessRemoteWrite
	AccessRemoteRead
	AccessRemoteAtomic
	AccessBindWindow
	AccessZeroBased
	AccessOnDemand
	AccessHugeTLB
)

var accessNames = []string{"local-write", "remote-write", "remote-read", "remote-atomic", "mw-bind", "zero-based", "on-demand", "hugetlb"}

// Writable reports whether the kernel pins for writing with these flags.
func (a Access) Writable() bool {
	return a&(AccessLocalWrite|AccessRemoteWrite|AccessRemoteAtomic|AccessBindWindow) != 0
}

// String joins the names of the flags with commas. Those that have none follow as one number.
func (a Access) String() string {
	var names []string
	for i, name := range accessNames {
		if a&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	if rest := a &^ (1<<len(accessNames) - 1); rest != 0 {
		names = append(names, fmt.Sprintf("%#x", uint32(rest)))
	}
	return strings.Join(names, ",")
}
