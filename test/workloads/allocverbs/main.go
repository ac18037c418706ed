//go:build workload

// Allocverbs gives alloc's memory to the real libibverbs, and prints as JSON
// which buffers it gave.
//
//	allocverbs traffic DEVICE   sends through memory of each backing; needs huge pages
//	allocverbs srq DEVICE       serves a provider's SRQ through a parent domain
package main

/*
#cgo LDFLAGS: -libverbs -Wl,-z,now
#include "verbs.h"
*/
import "C"

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log"
	"os"
	"unsafe"

	"qtrace/alloc"
)

type given struct {
	Name    string
	Address uintptr
	Bytes   int
}

var answer struct {
	Buffers      []given
	PostFaults   int  // by getrusage
	ForkUnneeded bool // by libibverbs
}

func take(a *alloc.Allocator, spec alloc.Spec) (*alloc.Buffer, unsafe.Pointer) {
	b, err := a.Alloc(spec)
	if err != nil {
		log.Fatal(err)
	}
	start := unsafe.Pointer(&b.Bytes()[0])
	answer.Buffers = append(answer.Buffers, given{spec.Name, uintptr(start), spec.Size})
	return b, start
}

func traffic(pd *C.struct_ibv_pd) {
	const size = 64<<10 + 1
	for name, a := range map[string]*alloc.Allocator{
		"lazy":      {},
		"populated": {Populate: true, Fork: alloc.DontFork},
		"heap":      {Backing: alloc.Heap, Fork: alloc.DontFork},
		"huge":      {Backing: alloc.Huge, Fork: alloc.DontFork},
		"if-needed": {Fork: alloc.DontForkIfNeeded},
	} {
		from, source := take(a, alloc.Spec{Kind: alloc.MR, Name: name + " send", Size: size})
		to, target := take(a, alloc.Spec{Kind: alloc.MR, Name: name + " receive", Size: size})
		rand.Read(from.Bytes())
		C.send_to_self(pd, source, target, size)
		if !bytes.Equal(from.Bytes(), to.Bytes()) {
			log.Fatalf("%s: what arrived is not what was sent", name)
		}
		if err := errors.Join(from.Free(), to.Free()); err != nil {
			log.Fatal(err)
		}
	}
}

var (
	domain = &alloc.Allocator{Populate: true}
	lent   = map[unsafe.Pointer]*alloc.Buffer{}
)

//export domain_alloc
func domain_alloc(size, alignment C.size_t, resource C.uint64_t) unsafe.Pointer {
	kind := alloc.Resource(resource).Kind()
	b, start := take(domain, alloc.Spec{Kind: kind, Name: "own " + kind.String(), Size: int(size), Align: int(alignment)})
	lent[start] = b
	return start
}

//export domain_free
func domain_free(start unsafe.Pointer) {
	if err := lent[start].Free(); err != nil {
		log.Fatal(err)
	}
	delete(lent, start)
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: allocverbs traffic|srq DEVICE")
	}
	pd := C.open_domain(C.CString(os.Args[2]))
	if os.Args[1] == "traffic" {
		traffic(pd)
	} else {
		answer.PostFaults = int(C.fill_srq(pd, 4095))
	}
	if len(lent) > 0 {
		log.Fatalf("the provider kept %d buffers", len(lent))
	}
	answer.ForkUnneeded = C.ibv_is_fork_initialized() == C.IBV_FORK_UNNEEDED
	if err := json.NewEncoder(os.Stdout).Encode(answer); err != nil {
		log.Fatal(err)
	}
}
