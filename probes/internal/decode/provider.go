package decode

import (
	"encoding/binary"
	"fmt"
	"slices"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordProvider, (*Decoder).onProvider)
}

func (d *Decoder) onProvider(record kernel.Record) {
	r := kernel.As[kernel.Provider](record)
	if o := d.objects[r.Uobject]; o != nil && slices.Contains(o.process.users, d.known(int(r.Head.Pid))) {
		header := d.header(&r.Head)
		header.TID = o.thread
		d.identifyVerbs(o, header, driver.ContextFunctions(r.Context[:]), r.Object[:])
		d.inferArrays(o, header, r.Object[:], func(address uint64) uint64 {
			for _, list := range r.Lists {
				if list.Address == address {
					return list.First
				}
			}
			return 0
		})
	}
}

// identifyVerbs takes the addresses of a provider's functions from an object's context, and from its own struct.
func (d *Decoder) identifyVerbs(o *object, header trace.Header, functions []driver.Function, own []byte) {
	p := o.process
	pointers, verb := driver.Functions(o.Object.Object, o.driver, own)
	for _, pointer := range pointers {
		if _, ok := p.space.SetRole(pointer, verb); ok && verb == trace.VerbPostSend {
			o.markExtended()
		}
	}
	postSendUnknown := true
	for _, function := range functions {
		file, ok := p.space.SetRole(function.Address, function.Verb)
		if function.Verb == trace.VerbPostSend {
			postSendUnknown = !ok
			p.noteProvider(function.Address)
			if file != nil && !file.IsVerbs() {
				d.useLibrary(p, header, file, true)
			}
		}
	}
	if postSendUnknown {
		d.Incomplete(fmt.Sprintf("the provider of %s cannot be read, so faults inside its verbs are not told from others", o.device))
	}
}

func (o *object) markExtended() {
	for _, r := range o.rings {
		if r.Kind == trace.KindSQ && r.buffer != nil {
			r.buffer.extended = true
		}
	}
}

// copiesInline reports whether a thread is in memcpy on behalf of ibv_wr_set_inline_data. The
// compiler may have made that call a jump, and then all that is left of the verb is its destination.
func (p *process) copiesInline(context code.Context, destination uint64) (copies bool) {
	if context.Control || context.Stack == nil || context.Stack.Site == 0 {
		return false
	}
	p.buffers.DescendLessOrEqual(&buffer{Range: trace.Range{Start: destination + 1}}, func(b *buffer) bool {
		copies = b.extended && b.Contains(destination)
		return false
	})
	return copies
}

// inferArrays names the provider's per-slot arrays. wordAt reads the process's memory, or returns 0.
func (d *Decoder) inferArrays(o *object, header trace.Header, own []byte, wordAt func(uint64) uint64) {
	arrays := driver.InferWRID(o.driver, o.Object, own)
	if indirect, ok := driver.InferIndirect(o.driver, o.Object, own); ok {
		arrays = append(arrays, driver.Ring{Kind: trace.KindWRID, Address: wordAt(indirect.Pointer), Bytes: indirect.Bytes})
	}
	// A pointer that leads out of the process's own memory was no array.
	arrays = slices.DeleteFunc(arrays, func(array driver.Ring) bool {
		first, last := o.process.space.At(array.Address).Value, o.process.space.At(array.Address+array.Bytes-1).Value
		return array.Bytes == 0 || first == nil || last == nil || first.Stored || last.Stored
	})
	// What one copy of the struct shows is not taken back by the next.
	if len(arrays) <= len(o.arrays) {
		return
	}
	o.arrays = d.update(o, o.arrays, arrays, header, func(r *ring) {
		event := o.event(header, r.Kind, span(r.Address, r.Bytes), r.Backing)
		event.Source = trace.SourceInferred
		r.buffer = d.name(o.process, event)
	})
}

// findProvider reads from a live process what a [kernel.Provider] record would have held.
func (d *Decoder) findProvider(o *object, live Process, userHandle uint64) {
	var r kernel.Provider
	if len(live.Read(userHandle, r.Object[:])) == 0 {
		d.Incomplete(fmt.Sprintf("the memory of process %d cannot be read; run as root, or grant CAP_SYS_PTRACE", o.process.pid))
		return
	}
	// A large context is a mapping of its own, and may have nothing before it.
	context := binary.LittleEndian.Uint64(r.Object[:])
	for skip := 0; skip <= driver.ContextOffset; skip += 16 {
		if len(live.Read(context-driver.ContextOffset+uint64(skip), r.Context[skip:])) > 0 {
			break
		}
	}
	functions, header := driver.ContextFunctions(r.Context[:]), d.Now(o.process.pid)
	for _, function := range functions {
		if function.Verb == trace.VerbPostSend {
			live.MarkProvider(function.Address)
		}
	}
	d.identifyVerbs(o, header, functions, r.Object[:])
	d.inferArrays(o, header, r.Object[:], func(address uint64) uint64 {
		var word [8]byte
		live.Read(address, word[:])
		return binary.LittleEndian.Uint64(word[:])
	})
}
