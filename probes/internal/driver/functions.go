package driver

import (
	"runtime"
	"slices"

	"qtrace/trace"
)

// ContextOffset is where the ibv_context lies in the bytes given to [ContextFunctions].
const ContextOffset = 512

// These are the sizes of glibc's pthread_mutex_t, which the structs of verbs.h
// embed. Nothing else in them differs between the architectures.
var (
	mutexSizes = map[string]int{"amd64": 40, "arm64": 48}
	mutexBytes = mutexSizes[runtime.GOARCH]
)

// The layouts of verbs.h are ABI: they only ever grow at the end.
var (
	qpBytes       = 120 + mutexBytes
	srqBytes      = 88 + mutexBytes
	qpFunctionsAt = qpBytes + 24
	cqFunctionsAt = 104 + mutexBytes
	contextCompat = 280 + mutexBytes // ibv_context.abi_compat
	contextBytes  = contextCompat + 8
)

const (
	wqPostRecvAt = 48
	qpFunctions  = 22
	cqFunctions  = 18
)

// Functions returns the pointers to data-path functions that an object may
// carry itself: the ibv_wr_* family of a QP, the ibv_start_poll family of a CQ,
// and a WQ's post_recv. userStruct is a copy of the memory at its user handle.
//
// Older versions have fewer functions, and other data in their place. So keep
// only the pointers that lead into executable memory.
func Functions(kind trace.Object, id ID, userStruct []byte) (pointers []uint64, verb trace.Verb) {
	var at, count int
	switch d := byID(id); {
	case kind == trace.ObjectQP && d.extendedQP:
		at, count, verb = qpFunctionsAt, qpFunctions+d.moreQPWords, trace.VerbPostSend
	case kind == trace.ObjectCQ && d.extendedCQ:
		at, count, verb = cqFunctionsAt, cqFunctions, trace.VerbPollCQ
	case kind == trace.ObjectWQ:
		at, count, verb = wqPostRecvAt, 1, trace.VerbPostRecv
	}
	for i := range count {
		if p := memory(userStruct).word(at + 8*i); isAddress(p) && !slices.Contains(pointers, p) {
			pointers = append(pointers, p)
		}
	}
	return pointers, verb
}

// Function is one of a provider's entry points.
type Function struct {
	Address uint64
	Verb    trace.Verb // none for a call that creates, changes or destroys an object
}

// dataPathOps and controlOps are indexes in struct ibv_context_ops.
var (
	dataPathOps = []struct {
		index int
		verb  trace.Verb
	}{{11, trace.VerbPollCQ}, {20, trace.VerbPostSRQRecv}, {25, trace.VerbPostSend}, {26, trace.VerbPostRecv}}

	controlOps = []int{
		2, 3, 7, 9, // alloc_pd, dealloc_pd, alloc_mw, dealloc_mw
		4, 5, 6, // reg_mr, rereg_mr, dereg_mr
		10, 14, 15, // create_cq, resize_cq, destroy_cq
		16, 17, 19, // create_srq, modify_srq, destroy_srq
		21, 23, 24, // create_qp, modify_qp, destroy_qp
		27, 28, // create_ah, destroy_ah
	}
)

// extendedOps are members of struct verbs_context, which grows at its start.
// So they count in words back from the ibv_context at its end; sz is 1.
var extendedOps = []int{
	3, 4, 5, 7, 8, // close_xrcd, open_xrcd, create_srq_ex, create_qp_ex, open_qp
	10, 12, 15, // create_flow, destroy_flow, create_cq_ex
	17, 18, 19, 20, 21, // create_wq, modify_wq, destroy_wq, create_ and destroy_rwq_ind_table
	23, 24, 25, 26, 27, // modify_cq, alloc_td, dealloc_td, alloc_parent_domain, modify_qp_rate_limit
	28, 29, 30, // create_, destroy_ and modify_flow_action
	31, 32, 33, 34, 35, // free_dm, alloc_dm, reg_dm_mr, destroy_counters, create_counters
	38, 41, 42, 43, // alloc_null_mr, alloc_dmah, dealloc_dmah, reg_mr_ex
	45, 46, // alloc_buf, free_buf
}

// ContextFunctions returns the data-path verbs and the control calls of a
// context, each address once. context is a copy of the 1024 bytes that start
// [ContextOffset] before the ibv_context.
func ContextFunctions(context []byte) []Function {
	m := memory(context)
	var functions []Function
	add := func(at int, verb trace.Verb) {
		address := m.word(ContextOffset + at)
		if isAddress(address) && !slices.ContainsFunc(functions, func(f Function) bool { return f.Address == address }) {
			functions = append(functions, Function{address, verb})
		}
	}
	for _, op := range dataPathOps {
		add(8+8*op.index, op.verb)
	}
	for _, index := range controlOps {
		add(8+8*index, trace.VerbNone)
	}
	const isExtended = ^uint64(0) // __VERBS_ABI_IS_EXTENDED
	if m.word(ContextOffset+contextCompat) == isExtended {
		for _, back := range extendedOps {
			if uint64(contextBytes+8*back) <= m.word(ContextOffset-8) {
				add(-8*back, trace.VerbNone)
			}
		}
	}
	return functions
}
