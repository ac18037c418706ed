package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/internal/limits"
	"qtrace/trace"
)

const (
	leakObjects = 10
	// growthParts is the equal parts of the time up to now, in each of which a leak has grown.
	growthParts = 4
	maxRises    = 64
)

var (
	fixGrowth = findings.NewRemedy("release-on-every-path", "destroy each object once it is no longer needed, on error paths too; if they are a cache, give it a bound")

	growthWarning = limits.Warning("pin-leak follows only the first %s call sites of a process", limits.Owners)
)

// heldGrowth is the part of pin-leak that finds a call site which holds ever more.
type heldGrowth struct {
	ledger *ledger.Ledger
	out    findings.Sink
}

// growthSpace is in the state of an address space.
type growthSpace struct {
	sites map[growthKey]*growingSite
	// foundEnded is what ended of the objects from before the trace, whose places new ones may take.
	foundEnded map[trace.Object]amount
}

type growthKey struct {
	object trace.Object
	site   string
}

type amount struct{ objects, bytes uint64 }

type growingSite struct {
	objects, bytes level
	stack          *trace.Stack // of the latest object
	buffer         *ledger.Buffer
}

// A level is how much a call site holds, and how it got there.
type level struct {
	now, peak uint64
	lastPeak  time.Duration
	// rises has some of the times at which it reached a new peak, each with
	// the lowest that it has been since. Both grow from one to the next.
	rises []rise
}

type rise struct {
	time  time.Duration
	floor uint64
}

func (v *level) set(value uint64, t time.Duration, counts bool) {
	v.now = value
	if at := slices.IndexFunc(v.rises, func(r rise) bool { return r.floor >= value }); at >= 0 {
		v.rises[at].floor, v.rises = value, v.rises[:at+1]
	}
	if value <= v.peak {
		return
	}
	v.peak, v.lastPeak = value, t
	if n := len(v.rises); !counts || n > 0 && t-v.rises[n-1].time < time.Second {
		return
	}
	if v.rises = append(v.rises, rise{t, value}); len(v.rises) > maxRises {
		v.thin(t)
	}
}

// thin drops the rise whose neighbours are nearest for their age, so that the detail fades with time.
func (v *level) thin(now time.Duration) {
	gap := func(i int) float64 {
		return float64(v.rises[i+1].time-v.rises[i-1].time) / float64(now-v.rises[i-1].time)
	}
	nearest := 1
	for i := 2; i < len(v.rises)-1; i++ {
		if gap(i) < gap(nearest) {
			nearest = i
		}
	}
	v.rises = slices.Delete(v.rises, nearest, nearest+1)
}

// growth returns the earliest rise since which the level has gone on growing, for a minute or more and until
// now, by at least so much. replaced is what it may have gained at the expense of objects from before the trace.
func (v *level) growth(now time.Duration, least, replaced uint64) (from rise, ok bool) {
	for i, start := range v.rises {
		if gained := v.now - start.floor; v.lastPeak-start.time < leakTime || gained < least+replaced || gained < 2*replaced {
			break
		}
		var grew [growthParts]bool
		for _, r := range v.rises[i+1:] {
			grew[min(growthParts-1, (r.time-start.time)/((max(now, v.lastPeak)-start.time)/growthParts))] = true
		}
		if !slices.Contains(grew[:], false) {
			return start, true
		}
	}
	return rise{}, false
}

func (g *heldGrowth) siteOf(o *ledger.Object) *growingSite {
	if space := ledger.Find[growthSpace](&o.Process.State); space != nil && !o.Found && g.ledger.KeepsObject(o.Type, o.Device) {
		return space.sites[growthKey{o.Type, o.Site}]
	}
	return nil
}

func (g *heldGrowth) began(o *ledger.Object) {
	space := ledger.Ensure[growthSpace](&o.Process.State)
	if space.sites == nil {
		space.sites, space.foundEnded = map[growthKey]*growingSite{}, map[trace.Object]amount{}
	}
	if o.Found || o.Type == trace.ObjectContext || !g.ledger.KeepsObject(o.Type, o.Device) {
		return
	}
	site := g.siteOf(o)
	if site == nil {
		if len(space.sites) >= limits.Owners {
			g.ledger.Warn(growthWarning)
			return
		}
		site = new(growingSite)
		space.sites[growthKey{o.Type, o.Site}] = site
	}
	site.stack, site.buffer = o.Stack, o.Buffer
	g.change(site, site.objects.now+1, site.bytes.now+o.Bytes, o.Created)
}

func (g *heldGrowth) change(site *growingSite, objects, bytes uint64, t time.Duration) {
	counts := g.ledger.Scope.HasTime(t)
	site.objects.set(objects, t, counts)
	site.bytes.set(bytes, t, counts)
}

func (g *heldGrowth) resized(o *ledger.Object, before uint64, t time.Duration) {
	if site := g.siteOf(o); site != nil {
		g.change(site, site.objects.now, site.bytes.now+o.Bytes-before, t)
	}
}

func (g *heldGrowth) ended(o *ledger.Object, how ledger.End, t time.Duration) {
	space := ledger.Find[growthSpace](&o.Process.State)
	if o.Found {
		sum := space.foundEnded[o.Type]
		space.foundEnded[o.Type] = amount{sum.objects + 1, sum.bytes + o.Bytes}
	}
	site := g.siteOf(o)
	if site == nil || how == ledger.EndedByExit {
		return
	}
	// To close the device cleans up after a leak, as the exit does.
	if how == ledger.EndedByClose && g.judgeSite(g.out.Fire, o.Process, growthKey{o.Type, o.Site}, t) {
		site.objects.rises, site.bytes.rises = nil, nil
	}
	g.change(site, site.objects.now-1, site.bytes.now-o.Bytes, t)
}

type fireFunc func(findings.Firing) *findings.Entry

func (g *heldGrowth) judge(fire fireFunc, p *ledger.Process, now time.Duration) {
	space := ledger.Find[growthSpace](&p.State)
	if space == nil || now < leakTime {
		return
	}
	for _, key := range slices.SortedFunc(maps.Keys(space.sites), func(x, y growthKey) int {
		return cmp.Or(cmp.Compare(x.site, y.site), cmp.Compare(x.object, y.object))
	}) {
		g.judgeSite(fire, p, key, now)
	}
}

func (g *heldGrowth) judgeSite(fire fireFunc, p *ledger.Process, key growthKey, now time.Duration) (leaks bool) {
	space := ledger.Find[growthSpace](&p.State)
	site, replaced := space.sites[key], space.foundEnded[key.object]
	var gain string
	if from, ok := site.objects.growth(now, leakObjects, replaced.objects); ok {
		gain = layout.Count(site.objects.now-from.floor) + " in the last " + layout.Duration(now-from.time)
	} else if from, ok := site.bytes.growth(now, leakBytes, replaced.bytes); ok {
		gain = layout.Bytes(site.bytes.now-from.floor) + " in the last " + layout.Duration(now-from.time)
	} else {
		return false
	}
	fire(findings.Firing{
		Process: p, Head: trace.Header{Time: now}, Buffer: site.buffer, Stack: site.stack, Remedy: fixGrowth, Weight: site.bytes.now + site.objects.now,
		Message: func() string {
			held := layout.Plural(site.objects.now, objectNoun(key.object))
			if site.bytes.now > 0 {
				held += " with " + layout.Bytes(site.bytes.now) + " pinned"
			}
			return fmt.Sprintf("%s %d holds %s, made%s; that has grown by %s, and is still growing",
				p.Comm, p.PID, held, cmp.Or(withinVia(site.stack), " where no stack was taken"), gain)
		},
	})
	return true
}
