package kernel

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"
)

// fakeRing is written as the kernel does it. Each record has its number as its time.
type fakeRing struct {
	*Ring
	random     *rand.Rand
	sent, lost uint64
}

func newFakeRing() *fakeRing {
	const size = 1 << 20
	ring := &Ring{consumer: new(uint64), producer: new(uint64), waiting: new(uint32), size: size, data: make([]byte, size+largestRecord)}
	return &fakeRing{Ring: ring, random: rand.New(rand.NewPCG(1, 2))}
}

func (f *fakeRing) send(kind RecordType) {
	header := 24 + 4*f.random.Uint32N(100)
	if *f.producer+entryBytes(header)-*f.consumer > f.size {
		f.lost++
		return
	}
	entry := f.data[*f.producer%f.size:]
	*As[Head](entry[headerBytes:]) = Head{Type: kind, Time: f.sent, Pid: header}
	if f.random.IntN(10) == 0 {
		header |= discarded
	} else {
		f.sent++
	}
	binary.NativeEndian.PutUint32(entry, header)
	*f.producer += entryBytes(header)
}

// outrun sends ten records for each that is read, until it has sent so many.
func (f *fakeRing) outrun(t *testing.T, kind RecordType, count uint64) (mostSpilled uint64) {
	var read uint64
	for f.send(kind); read < f.sent || f.sent == 0; {
		before := f.sent
		f.Drain(func(record Record) {
			if head := record.Head(); head.Time != read || int(head.Pid) != len(record) {
				t.Fatalf("record %d of %d bytes is %+v", read, len(record), head)
			}
			read, mostSpilled = read+1, max(mostSpilled, f.spill.bytes)
			for i := 0; i < 10 && f.sent+f.lost < count; i++ {
				f.send(kind)
			}
		})
		if read != before {
			t.Fatalf("a drain that began with %d records read to %d", before, read)
		}
	}
	return mostSpilled
}

func TestABurstOfAnnouncementsOutgrowsTheRing(t *testing.T) {
	if f := newFakeRing(); f.outrun(t, RecordAnnouncement, 9000) == 0 || f.lost > 0 {
		t.Errorf("%d of twice a ringful were lost", f.lost)
	}
}

func TestTheSpillIsBounded(t *testing.T) {
	f := newFakeRing()
	if most := f.outrun(t, RecordAnnouncement, 200_000); most > 2*f.size+largestRecord || f.lost == 0 {
		t.Errorf("it took %d bytes, and %d records were lost", most, f.lost)
	}
	if most := newFakeRing().outrun(t, RecordCall, 200_000); most > 0 {
		t.Errorf("a flood of calls took %d bytes", most)
	}
}
