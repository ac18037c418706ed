package warm

import (
	"time"

	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

// forbidsRegion says why no page of a mapping may be touched.
func forbidsRegion(region kernel.Region) (trace.ColdReason, bool) {
	switch {
	case !region.Mapped:
		return trace.ColdUnmapped, true
	case region.Device:
		return trace.ColdDevice, true
	case region.Userfault:
		return trace.ColdUserfault, true
	case region.Shared:
		return trace.ColdShared, true
	case !region.Writable:
		return trace.ColdReadOnly, true
	}
	return 0, false
}

// forbidsPage says why a cold page of a permitted mapping may not be touched.
func forbidsPage(state kernel.PageState, region kernel.Region, pinned, keepsPinnedPages bool) (trace.ColdReason, bool) {
	resident := isResident(state)
	switch {
	case pinned && !resident: // a new page there would hide that the device has another
		return trace.ColdDropped, true
	case pinned && !keepsPinnedPages:
		return trace.ColdPinned, true
	case !pinned && resident && region.HugePage != 0: // with no huge page free for the copy, the child's is unmapped
		return trace.ColdHugePage, true
	}
	return 0, false
}

func isResident(state kernel.PageState) bool {
	return state == kernel.PageReadOnly || state == kernel.PageHinting || state == kernel.PageWritable
}

// hugeSizes is the result of [proc.HugeSizes], which is too slow to read for each buffer.
type hugeSizes struct {
	always, advised []uint64
	read            time.Time
}

func (h *hugeSizes) refresh() {
	if time.Since(h.read) > time.Second {
		h.always, h.advised = proc.HugeSizes()
		h.read = time.Now()
	}
}

// in lists the sizes of huge page that a fault in a mapping may bring in, largest first.
func (h *hugeSizes) in(region kernel.Region) []uint64 {
	switch {
	case region.HugePage != 0:
		return []uint64{region.HugePage}
	case !region.Anonymous || region.RefusesHuge:
		return nil
	case region.WantsHuge:
		return h.advised
	}
	return h.always
}
