package kernel

import (
	"bytes"
	"slices"
	"strings"
	"unsafe"
)

// The records of bpf/records.h, where their fields are explained.
//
//nolint:revive // a comment on each alias could only repeat its name
type (
	Head         = bpfHead
	Stack        = bpfStack
	Slot         = bpfSlot
	Names        = bpfNames
	Object       = bpfObject
	Fault        = bpfFaultRecord
	Tally        = bpfTallyRecord
	Call         = bpfCallRecord
	File         = bpfFileRecord
	Announcement = bpfAnnouncementRecord
	Fork         = bpfForkRecord
	Exec         = bpfExecRecord
	Exit         = bpfExitRecord
	Signal       = bpfSignalRecord
	Uncovered    = bpfUncoveredRecord
	Candidate    = bpfCandidateRecord
	Commit       = bpfObjectRecord
	Provider     = bpfProviderRecord
	End          = bpfEndRecord
	Pin          = bpfPinRecord
)

// The types of record.
const (
	RecordFault        = bpfRecordTypeRECORD_FAULT
	RecordTally        = bpfRecordTypeRECORD_TALLY
	RecordCall         = bpfRecordTypeRECORD_CALL
	RecordVector       = bpfRecordTypeRECORD_VECTOR
	RecordFile         = bpfRecordTypeRECORD_FILE
	RecordAnnouncement = bpfRecordTypeRECORD_ANNOUNCEMENT
	RecordFork         = bpfRecordTypeRECORD_FORK
	RecordExec         = bpfRecordTypeRECORD_EXEC
	RecordExit         = bpfRecordTypeRECORD_EXIT
	RecordSignal       = bpfRecordTypeRECORD_SIGNAL
	RecordUncovered    = bpfRecordTypeRECORD_UNCOVERED
	RecordCandidate    = bpfRecordTypeRECORD_CANDIDATE
	RecordModule       = bpfRecordTypeRECORD_MODULE
	RecordCommit       = bpfRecordTypeRECORD_OBJECT
	RecordProvider     = bpfRecordTypeRECORD_PROVIDER
	RecordDestroy      = bpfRecordTypeRECORD_DESTROY
	RecordPin          = bpfRecordTypeRECORD_PIN
	RecordUnpin        = bpfRecordTypeRECORD_UNPIN
)

// The system calls that a [Call] reports.
const (
	CallMmap           = bpfCallCALL_MMAP
	CallMunmap         = bpfCallCALL_MUNMAP
	CallMremap         = bpfCallCALL_MREMAP
	CallBrk            = bpfCallCALL_BRK
	CallMadvise        = bpfCallCALL_MADVISE
	CallProcessMadvise = bpfCallCALL_PROCESS_MADVISE
	CallMlock          = bpfCallCALL_MLOCK
	CallMlockall       = bpfCallCALL_MLOCKALL
	CallShmat          = bpfCallCALL_SHMAT
	CallShmdt          = bpfCallCALL_SHMDT
)

// The flags of a [Fault].
const (
	FaultWalked = uint32(bpfFaultFlagFAULT_WALKED)
	FaultEnded  = uint32(bpfFaultFlagFAULT_ENDED)
	FaultWanted = uint32(bpfFaultFlagFAULT_WANTED)
	FaultFailed = uint32(bpfFaultFlagFAULT_FAILED)
)

// SightingExit marks a [Candidate] that has ended.
const SightingExit = bpfSightingSIGHTING_EXIT

// Record is one record, still in the ring. Neither it nor anything taken from
// it may be kept once its reader returns.
type Record []byte

// As views bytes as the struct that they start with. The ring aligns its records.
func As[T any](data []byte) *T {
	_ = data[unsafe.Sizeof(*new(T))-1]
	return (*T)(unsafe.Pointer(unsafe.SliceData(data)))
}

// Head returns what every record starts with.
func (r Record) Head() *Head { return As[Head](r) }

// Tail returns what follows the record's struct.
func (r Record) Tail() []byte { return r[r.Head().Size:] }

// Stack returns the thread's registers and the top of its stack, or nil if the record has none.
func (r Record) Stack() (*Stack, []byte) {
	tail := r.Tail()
	if len(tail) == 0 {
		return nil, nil
	}
	return As[Stack](tail), tail[unsafe.Sizeof(Stack{}):]
}

// String returns the text before the first NUL.
func String(text []byte) string {
	text, _, _ = bytes.Cut(text, []byte{0})
	return string(text)
}

// Path puts the names in their usual order. The root is "".
func (n *Names) Path() string {
	names := strings.Split(string(n.Text[:n.Used]), "\x00")
	slices.Reverse(names) // the empty name after the last NUL gives the leading slash
	return strings.Join(names, "/")
}
