package decode

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qtrace/probes/internal/code"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() {
	register(kernel.RecordCall, (*Decoder).onCall)
	register(kernel.RecordVector, (*Decoder).onVector)
}

// span returns the range that begins at start, cut off at the top of the address space.
func span(start, bytes uint64) trace.Range {
	const top = math.MaxUint64 &^ (1<<30 - 1) // leaves room to round up
	start = min(start, top)
	return trace.Range{Start: start, End: start + min(bytes, top-start)}
}

// pages is span, widened to whole pages.
func pages(start, bytes uint64) trace.Range { return span(start, bytes).Pages(kernel.PageSize) }

func errnoOf(result int64) syscall.Errno {
	const maxErrno = 4095
	if result < 0 && result >= -maxErrno {
		return syscall.Errno(-result)
	}
	return 0
}

// memoryCall is a system call that is being decoded.
type memoryCall struct {
	*kernel.Call
	call
	process *process
	header  trace.Header
	name    trace.Call
	errno   syscall.Errno
	stack   *trace.Stack
}

var callDecoders = [...]struct {
	name   trace.Call
	decode func(*Decoder, *memoryCall)
}{
	kernel.CallMmap:           {trace.CallMmap, (*Decoder).mmap},
	kernel.CallMunmap:         {trace.CallMunmap, (*Decoder).munmap},
	kernel.CallMremap:         {trace.CallMremap, (*Decoder).mremap},
	kernel.CallBrk:            {trace.CallBrk, (*Decoder).brk},
	kernel.CallMadvise:        {trace.CallMadvise, (*Decoder).madvise},
	kernel.CallProcessMadvise: {trace.CallProcessMadvise, (*Decoder).processMadvise},
	kernel.CallMlock:          {trace.CallMlock, func(d *Decoder, c *memoryCall) { d.populate(c, pages(c.Args[0], c.Args[1])) }},
	kernel.CallMlockall:       {trace.CallMlockall, func(d *Decoder, c *memoryCall) { d.populate(c, trace.Range{}) }},
	kernel.CallMprotect:       {trace.CallMprotect, func(d *Decoder, c *memoryCall) { d.populate(c, pages(c.Args[0], c.Args[1])) }},
	kernel.CallShmat:          {trace.CallShmat, (*Decoder).shmat},
	kernel.CallShmdt:          {trace.CallShmdt, (*Decoder).shmdt},
}

func (d *Decoder) onCall(record kernel.Record) {
	r := kernel.As[kernel.Call](record)
	p, decoder := d.process(&r.Head), callDecoders[r.Call]
	d.finishUnmap(p, int(r.Head.Tid)) // the record of its return was lost
	c := &d.memoryCall
	*c = memoryCall{
		Call: r, call: p.finishCall(int(r.Head.Tid)), process: p, header: d.header(&r.Head),
		name: decoder.name, errno: errnoOf(r.Result), stack: p.context(record).Stack,
	}
	d.nameCaller(p, record)
	decoder.decode(d, c)
	// A munmap has no duration yet.
	d.operation(p, &r.Head, r.Began, trace.Operation{
		Range: c.subject(), Activity: trace.ActivityOf(c.name), Duration: time.Duration(r.Duration), Errno: c.errno, Stack: c.stack,
	})
}

// subject returns the range that a call mapped or was about, if it has one.
func (c *memoryCall) subject() trace.Range {
	result := uint64(c.Result)
	switch {
	case c.name == trace.CallMadvise, c.name == trace.CallMlock, c.name == trace.CallMprotect:
		return span(c.Args[0], c.Args[1])
	case c.errno != 0:
	case c.name == trace.CallMmap:
		return span(result, c.Args[1])
	case c.name == trace.CallMremap:
		return span(result, c.Args[2])
	case c.name == trace.CallShmat:
		return span(result, c.Before)
	case c.name == trace.CallBrk:
		return trace.Range{Start: min(c.Before, result), End: max(c.Before, result)}
	}
	return trace.Range{}
}

func (c *memoryCall) mapEvent() trace.Map {
	return trace.Map{Header: c.header, MapCount: int(c.MapCount)}
}

// mapRange emits event, filled in from a range and its mapping.
func (d *Decoder) mapRange(p *process, event trace.Map, r trace.Range, m *code.Mapping) {
	if r.Empty() {
		return
	}
	d.finishUnmaps(p, r)
	p.space.Map(r, m)
	event.Range, event.Name, event.Shared, event.PageSize = r, m.Name, m.Shared, m.HugePage
	d.emit(&event)
	d.checkMapping(p, event.Header, r, m)
	if m.Executable && m.File != nil && m.File.IsVerbs() {
		d.useLibrary(p, event.Header, m.File, false)
		d.reportMissingRDMA(d.machine.Devices()...)
		if !event.Found {
			d.usage(p)
		}
	}
}

func (d *Decoder) unmap(c *memoryCall, r trace.Range) {
	d.unmapAnnounced(c, r)
	d.makeRoom(c, r)
}

// makeRoom unmaps a range that the same call maps again. An announced buffer outlives that.
func (d *Decoder) makeRoom(c *memoryCall, r trace.Range) {
	if r.Empty() {
		return
	}
	d.releaseWithin(c.process, r, c.header, c.stack)
	c.process.noteUnmap(r)
	c.process.space.Unmap(r)
	d.emit(&trace.Unmap{Header: c.header, Range: r, Call: c.name, Stack: c.stack})
}

// populate emits the faults that the kernel took during a call.
func (d *Decoder) populate(c *memoryCall, r trace.Range) {
	if c.Faults > 0 {
		d.nameInherited(c.process, r, c.header)
		d.emit(&trace.Populate{Header: c.header, Range: r, Call: c.name, Faults: c.Faults, Duration: time.Duration(c.Duration)})
	}
}

// failed reports whether a call that maps memory failed, and emits that if it was for lack of room.
func (d *Decoder) failed(c *memoryCall, bytes uint64) bool {
	if c.errno == syscall.ENOMEM {
		d.emit(&trace.MapFailure{Header: c.header, Call: c.name, Bytes: bytes, MapCount: int(c.MapCount), Stack: c.stack})
	}
	return c.errno != 0
}

func (d *Decoder) mmap(c *memoryCall) {
	length, rights, flags, offset := c.Args[1], c.Args[2], c.Args[3], c.Args[5]
	if d.failed(c, length) {
		return
	}
	m := &code.Mapping{
		Name: anonName, Shared: flags&unix.MAP_SHARED != 0,
		Writable: rights&unix.PROT_WRITE != 0, Executable: rights&unix.PROT_EXEC != 0,
	}
	switch shift := flags >> unix.MAP_HUGE_SHIFT & unix.MAP_HUGE_MASK; {
	case c.file != nil:
		m.HugePage = c.file.hugePage
	case flags&unix.MAP_HUGETLB != 0 && shift != 0:
		m.HugePage = 1 << shift
	case flags&unix.MAP_HUGETLB != 0:
		m.HugePage = d.machine.DefaultHugePage()
	}
	r, event := span(uint64(c.Result), length).Pages(max(m.HugePage, kernel.PageSize)), c.mapEvent()
	if flags&unix.MAP_FIXED != 0 {
		d.makeRoom(c, r)
	}
	if c.file != nil {
		d.fileMapping(c.process, m, r, offset, c.file.Identity)
		event.DontFork = c.file.dontCopy
	}
	// Each shared mapping of /dev/zero is new memory too.
	if m.Shared && (c.file == nil || c.file.special != 0) {
		m.Memory, m.Base = d.newMemory(), r.Start
	}
	d.mapRange(c.process, event, r, m)
	d.mapAnnounced(c, r, c.Args[0] == r.Start)
	d.populate(c, r)
	if c.file != nil && c.file.special != 0 {
		d.mapDevice(c, r, offset)
	}
}

var heap = &code.Mapping{Name: heapName, Writable: true}

// brk never fails by its result, which is then the old break.
func (d *Decoder) brk(c *memoryCall) {
	wanted, result := c.Args[0], uint64(c.Result)
	if wanted > result {
		c.errno = syscall.ENOMEM
		d.failed(c, wanted-result)
		return
	}
	before, after := pages(0, c.Before).End, pages(0, result).End
	added := trace.Range{Start: before, End: max(before, after)}
	d.unmap(c, trace.Range{Start: after, End: before})
	d.mapRange(c.process, c.mapEvent(), added, heap)
	d.populate(c, added)
}

// segmentName begins the name of a System V segment.
const segmentName = "/SYSV"

func (d *Decoder) shmat(c *memoryCall) {
	const remap, readOnly = 0o40000, 0o10000 // SHM_REMAP and SHM_RDONLY
	if c.errno != 0 {
		return
	}
	if c.file == nil {
		d.Incomplete(fmt.Sprintf("process %d attached a System V segment whose size could not be read", c.process.pid))
		return
	}
	r := span(uint64(c.Result), c.Before).Pages(max(c.file.hugePage, kernel.PageSize))
	if c.Args[2]&remap != 0 {
		d.makeRoom(c, r)
	}
	d.mapRange(c.process, c.mapEvent(), r, &code.Mapping{
		Name: segmentName, Shared: true, Writable: c.Args[2]&readOnly == 0, HugePage: c.file.hugePage, Memory: memoryOf(c.file.Identity), Base: r.Start,
	})
	d.mapAnnounced(c, r, c.Args[1] != 0)
	d.populate(c, r)
}

// shmdt removes every piece of the segment that is still where shmat put it.
func (d *Decoder) shmdt(c *memoryCall) {
	if c.errno != 0 {
		return
	}
	var pieces []trace.Range
	var first *code.Mapping
	for s := range c.process.space.Within(trace.Range{Start: c.Args[0], End: math.MaxUint64}) {
		if m := s.Value; m.Base == c.Args[0] && strings.HasPrefix(m.Name, segmentName) && (first == nil || m.Memory == first.Memory) {
			pieces, first = append(pieces, s.Range), m
		}
	}
	for _, r := range pieces {
		d.unmap(c, r)
	}
}

// advise emits one range of advice, which the kernel takes to the end of its last page.
func (d *Decoder) advise(c *memoryCall, r trace.Range, advice trace.Advice, target int, duration uint64) {
	if !r.Empty() {
		r.End = pages(r.Start, r.Bytes()).End
	}
	if target == c.process.pid && dropsPages(advice) {
		c.process.notePagesDropped(r)
	}
	d.emit(&trace.Advise{
		Header: c.header, Range: r, Advice: advice, Call: c.name, Target: target, Errno: c.errno,
		Duration: time.Duration(duration), MapCount: int(c.MapCount), Stack: c.stack,
	})
}

func (d *Decoder) madvise(c *memoryCall) {
	d.advise(c, span(c.Args[0], c.Args[1]), trace.Advice(c.Args[2]), c.process.pid, c.Duration)
	d.populate(c, pages(c.Args[0], c.Args[1]))
}

func (d *Decoder) onVector(record kernel.Record) {
	const iovecBytes = 16
	c := d.process(record.Head()).call(int(record.Head().Tid))
	c.vector = nil
	for iovecs := record.Tail(); len(iovecs) >= iovecBytes; iovecs = iovecs[iovecBytes:] {
		c.vector = append(c.vector, span(binary.LittleEndian.Uint64(iovecs), binary.LittleEndian.Uint64(iovecs[8:])))
	}
}

// processMadvise returns how many bytes it got through, or an error if the first range failed.
func (d *Decoder) processMadvise(c *memoryCall) {
	advice, target := trace.Advice(c.Args[3]), int(c.Before)
	ranges := c.vector[:min(c.Args[2], uint64(len(c.vector)))]
	if len(ranges) == 0 {
		ranges = []trace.Range{{}}
	}
	if c.errno != 0 {
		d.advise(c, ranges[0], advice, target, c.Duration)
		return
	}
	left := uint64(c.Result)
	for _, r := range ranges {
		if r.Bytes() > left {
			break
		}
		left -= r.Bytes()
		d.advise(c, r, advice, target, c.Duration/uint64(len(ranges)))
	}
	if target == c.process.pid {
		d.populate(c, ranges[0].Pages(kernel.PageSize))
	}
}
