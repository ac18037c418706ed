package decode

import (
	"fmt"
	"slices"

	"qtrace/internal/spans"
	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/trace"
)

func init() { register(kernel.RecordDevx, (*Decoder).onDEVX) }

// devxQueues is what it takes to name the queues that a program builds in its DEVX umems.
type devxQueues struct {
	umems map[devxKey]*object // by id
	qps   map[devxKey]*object // by number
	// created has the queue of each thread's latest command, until its commit.
	created map[int]driver.Object
	// unsplit has the umems that may hold a queue whose command was not seen.
	unsplit map[*object]struct{}
	// settingUp has the rings of QPs that cannot take a request yet.
	settingUp spans.Map[*ring]
}

type devxKey struct {
	file   uint64
	number uint32
}

// isSettingUp reports whether a fault at an address can only be the clearing of a new ring.
func (q *devxQueues) isSettingUp(address uint64) bool {
	_, ok := q.settingUp.At(address)
	return ok
}

func (q *devxQueues) prepare() {
	if q.umems == nil {
		q.umems, q.qps = map[devxKey]*object{}, map[devxKey]*object{}
		q.created, q.unsplit = map[int]driver.Object{}, map[*object]struct{}{}
	}
}

func (d *Decoder) onDEVX(record kernel.Record) {
	r := kernel.As[kernel.Devx](record)
	q := &d.process(&r.Head).devx
	q.prepare()
	if queue, ok := driver.ParseDEVX(r.Command[:]); ok {
		q.created[int(r.Head.Tid)] = queue
	} else if number, ready := driver.ParseDEVXChange(r.Command[:]); q.qps[devxKey{r.File, number}] != nil {
		q.endSetup(q.qps[devxKey{r.File, number}], ready...)
	}
}

func (q *devxQueues) endSetup(o *object, kinds ...trace.Kind) {
	for _, r := range o.rings {
		if r.buffer != nil && slices.Contains(kinds, r.Kind) {
			if span, ok := q.settingUp.At(r.buffer.Start); ok && span.Value == r {
				q.settingUp.Delete(span.Range)
			}
		}
	}
}

// addDEVX takes a new object that is a DEVX umem, or a queue in such umems.
func (d *Decoder) addDEVX(o *object, header trace.Header) {
	q := &o.process.devx
	q.prepare()
	if o.Object.Object == trace.ObjectDEVX {
		q.umems[devxKey{o.file, o.Key}], q.unsplit[o] = o, struct{}{}
		return
	}
	queue, ok := q.created[header.TID]
	delete(q.created, header.TID)
	if o.found || !ok || queue.Object != o.Object.Object {
		d.judgeWhole(o, header)
		return
	}
	for _, want := range queue.Rings {
		r := &ring{Ring: want, object: o}
		o.rings = append(o.rings, r)
		d.nameInUmem(r, queue.Rings, header)
		if r.buffer != nil && queue.Object == trace.ObjectQP && r.Kind != trace.KindDoorbell {
			q.settingUp.Set(r.buffer.Range, r)
		}
	}
	if queue.Object == trace.ObjectQP {
		q.qps[devxKey{o.file, o.Number}] = o
	}
}

// nameInUmem names one of a queue's rings. If those fill their umem they take its place, and otherwise they lie inside it.
func (d *Decoder) nameInUmem(r *ring, all []driver.Ring, header trace.Header) {
	o := r.object
	umem := o.process.devx.umems[devxKey{o.file, uint32(r.Key)}]
	if umem == nil || umem.memory() == nil {
		d.Incomplete(fmt.Sprintf("%s %s %d: the DEVX umem that holds its %s was not found", o.device, o.Object.Object, o.Number, r.Kind))
		return
	}
	holder, whole := umem.memory(), umem.rings[0].Ring
	at := span(holder.Start+r.Address, r.Bytes).Intersect(holder.Range)
	if at.Empty() {
		return
	}
	var used uint64
	for _, other := range all {
		if other.Key == r.Key && other.Kind != trace.KindDoorbell {
			used += other.Bytes
		}
	}
	event := o.event(header, r.Kind, at, whole.Backing)
	if used >= holder.Bytes() && holder.process != nil {
		holder.drop()
		event.Replaces = holder.id
	}
	r.buffer = d.name(o.process, event)
	d.servedBy(r.buffer, whole.Umem, false)
}

// judgeWhole is for a queue whose place is unknown. It makes a queue buffer of each umem that is older.
func (d *Decoder) judgeWhole(queue *object, header trace.Header) {
	q := &queue.process.devx
	var umems []*object
	for umem := range q.unsplit {
		if umem.file == queue.file {
			umems = append(umems, umem)
			delete(q.unsplit, umem)
		}
	}
	umems = slices.DeleteFunc(umems, func(umem *object) bool { return umem.memory() == nil || umem.memory().process == nil })
	slices.SortFunc(umems, func(a, b *object) int { return int(a.memory().id) - int(b.memory().id) })
	for _, umem := range umems {
		r := umem.rings[0]
		event := umem.event(header, trace.KindQueue, r.buffer.Range, r.Backing)
		event.Replaces = r.buffer.id
		r.buffer.drop()
		r.buffer = d.name(umem.process, event)
		d.servedBy(r.buffer, r.Umem, umem.found)
		d.Warn(fmt.Sprintf("on %s, the places of some DEVX queues are not known, so each DEVX umem that may hold one "+
			"is judged whole, as kind queue", umem.device))
	}
}

func (q *devxQueues) forget(o *object) {
	q.endSetup(o, trace.KindSQ, trace.KindRQ)
	delete(q.unsplit, o)
	if key := (devxKey{o.file, o.Key}); q.umems[key] == o {
		delete(q.umems, key)
	}
	if key := (devxKey{o.file, o.Number}); q.qps[key] == o {
		delete(q.qps, key)
	}
}
