package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/internal/spans"
	"qtrace/trace"
)

// What pin-failed says of the memory that is pinned already.

// worthNaming reports whether some bytes are a tenth of all, or more.
func worthNaming(bytes, all uint64) bool { return bytes > 0 && bytes >= all/10 }

type pinHolderKey struct {
	site   string
	object trace.Object
	found  bool
}

type pinHolder struct {
	pinHolderKey
	stack        *trace.Stack // of one of its objects
	count, bytes uint64
}

func (h *pinHolder) String() string {
	text := layout.Bytes(h.bytes) + " by " + layout.Plural(h.count, objectNoun(h.object))
	switch {
	case h.object == trace.ObjectContext:
		return layout.Bytes(h.bytes) + " by pages that queues share"
	case h.found:
		return text + " from before the trace"
	}
	if site, ok := strings.CutPrefix(withinVia(h.stack), " in "); ok {
		return text + " from " + site
	}
	return text
}

// describeHolders names the call sites that hold most of the pinned bytes.
func describeHolders(p *ledger.Process, pinned uint64) string {
	const maxNamed = 3
	holders := map[pinHolderKey]*pinHolder{}
	for o := range p.SharedObjects {
		if o.Bytes == 0 {
			continue
		}
		key := pinHolderKey{o.Site, o.Type, o.Found}
		if holders[key] == nil {
			holders[key] = &pinHolder{pinHolderKey: key, stack: o.Stack}
		}
		holders[key].count++
		holders[key].bytes += o.Bytes
	}
	if len(holders) == 0 {
		return ""
	}
	ranked := slices.SortedFunc(maps.Values(holders), func(x, y *pinHolder) int {
		return cmp.Or(cmp.Compare(y.bytes, x.bytes), cmp.Compare(x.site, y.site), cmp.Compare(x.object, y.object), cmp.Compare(x.String(), y.String()))
	})
	var parts []string
	rest := p.HeldBytes()
	for i, h := range ranked {
		if i == maxNamed || i > 0 && !worthNaming(h.bytes, pinned) {
			break
		}
		parts, rest = append(parts, h.String()), rest-h.bytes
	}
	if worthNaming(rest, pinned) {
		parts = append(parts, layout.Bytes(rest)+" by other objects")
	}
	if other := pinned - min(pinned, p.HeldBytes()); worthNaming(other, pinned) {
		parts = append(parts, layout.Bytes(other)+" by calls in progress or outside RDMA")
	}
	return ", held: " + strings.Join(parts, ", ")
}

// describeDoubleCharges says how much of the pinned and the requested bytes count again because they are on several devices.
func describeDoubleCharges(l *ledger.Ledger, p *ledger.Process, request *trace.Pin) string {
	byDevice := map[string]*spans.Map[struct{}]{}
	add := func(device string, r trace.Range) {
		if byDevice[device] == nil {
			byDevice[device] = new(spans.Map[struct{}])
		}
		byDevice[device].Set(l.Pages(r), struct{}{})
	}
	for o := range p.SharedObjects {
		if o.Bytes > 0 && !o.Empty() {
			add(o.Device, o.Range)
		}
	}
	if request.Device != "" {
		add(request.Device, request.Range)
	}

	var first spans.Map[string] // the device that is taken to pay for each page
	var again uint64
	sharing := map[string]bool{}
	for _, device := range slices.Sorted(maps.Keys(byDevice)) {
		for span := range byDevice[device].All() {
			for other := range first.Within(span.Range) {
				again += other.Intersect(span.Range).Bytes()
				sharing[device], sharing[other.Value] = true, true
			}
			first.Set(span.Range, device)
		}
	}
	if !worthNaming(again, request.PinnedBytes+l.Pages(request.Range).Bytes()) {
		return ""
	}
	return fmt.Sprintf("; the same pages are charged once for each adapter (%s), which adds %s",
		strings.Join(slices.Sorted(maps.Keys(sharing)), ", "), layout.Bytes(again))
}
