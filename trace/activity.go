package trace

import "qtrace/internal/enum"

// Activity is something that memory makes a thread or a device spend time on.
type Activity uint8

// The activities.
const (
	ActivityUnknown Activity = iota
	ActivityFault
	ActivityDeviceFault
	ActivityRegister
	ActivityDeregister
	ActivityCreate
	ActivityModify
	ActivityDestroy
	ActivityNUMAScan
	ActivityFork
	ActivityMmap
	ActivityMunmap
	ActivityMremap
	ActivityBrk
	ActivityMadvise
	ActivityProcessMadvise
	ActivityMlock
	ActivityMlockall
	ActivityShmat
	ActivityShmdt
	ActivityMprotect
)

var activityNames = enum.New[Activity]("activity",
	"unknown", "fault", "device-fault", "register", "deregister", "create", "modify", "destroy", "numa-scan", "fork",
	"mmap", "munmap", "mremap", "brk", "madvise", "process_madvise", "mlock", "mlockall", "shmat", "shmdt", "mprotect")

// ActivityOf returns the activity that has the name of a memory call.
func ActivityOf(call Call) Activity {
	if call == CallNone || call > CallMprotect {
		return ActivityUnknown
	}
	return ActivityMmap + Activity(call-CallMmap)
}

func (a Activity) String() string { return activityNames.Name(a) }

// MarshalText returns the name.
func (a Activity) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText accepts a name. Its error lists them all.
func (a *Activity) UnmarshalText(name []byte) error { return activityNames.Parse(name, a) }

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (a *Activity) UnmarshalJSON(data []byte) error { return activityNames.ParseJSON(data, a) }

var actionActivities = map[Action]Activity{
	ActionRegister:   ActivityRegister,
	ActionReregister: ActivityRegister,
	ActionDeregister: ActivityDeregister,
	ActionCreate:     ActivityCreate,
	ActionModify:     ActivityModify,
	ActionDestroy:    ActivityDestroy,
}

// Activity returns what the call's time counts as.
func (e *Control) Activity() Activity { return actionActivities[e.Action] }
