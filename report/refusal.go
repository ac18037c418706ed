package report

// Refusal is why the kernel refused a registration or a queue: the "reason" of a create-failed finding.
type Refusal string

// The reasons. docs/findings.md says what each means.
const (
	RefusalReadOnly     Refusal = "read-only"
	RefusalNoAccess     Refusal = "no-access"
	RefusalHole         Refusal = "hole"
	RefusalPastEnd      Refusal = "past-end"
	RefusalDeviceMemory Refusal = "device-memory"
	RefusalFileBacked   Refusal = "file-backed"
	RefusalNoSpace      Refusal = "no-space"
	RefusalCgroupLimit  Refusal = "cgroup-limit"
	RefusalDeviceLimit  Refusal = "device-limit"
	RefusalOutOfMemory  Refusal = "out-of-memory"
	RefusalUnknown      Refusal = "unknown"
)
