package ledger

import "maps"

// Counts counts by any value of an enum. One buffer seldom meets more than a
// few values, so the first few need no allocation.
type Counts[K ~uint8] struct {
	few  fewCounts[K]
	more map[K]uint64
}

type fewCounts[K ~uint8] struct {
	used   uint8
	keys   [4]K
	counts [4]uint64
}

func (c *Counts[K]) add(key K, s sign) {
	few := &c.few
	for i, known := range few.keys[:few.used] {
		if known == key {
			s.count(&few.counts[i])
			return
		}
	}
	if int(few.used) < len(few.keys) {
		few.keys[few.used], few.counts[few.used] = key, uint64(s)
		few.used++
		return
	}
	if c.more == nil {
		c.more = map[K]uint64{}
	}
	c.more[key] += uint64(s)
}

// Map returns the counts that are not 0.
func (c *Counts[K]) Map() map[K]uint64 {
	all := map[K]uint64{}
	for i, key := range c.few.keys[:c.few.used] {
		all[key] = c.few.counts[i]
	}
	maps.Copy(all, c.more)
	maps.DeleteFunc(all, func(_ K, count uint64) bool { return count == 0 })
	return all
}
