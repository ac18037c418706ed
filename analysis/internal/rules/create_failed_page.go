package rules

import (
	"cmp"
	"fmt"
	"regexp"

	"qtrace/analysis/internal/findings"
	"qtrace/analysis/internal/ledger"
	"qtrace/internal/layout"
	"qtrace/report"
	"qtrace/trace"
)

var (
	fixReadOnly = findings.NewRemedy("register-for-reading",
		"register it without the write flags (IBV_ACCESS_REMOTE_READ or none) if the device only reads it, or map it with PROT_WRITE")
	fixSharedReadOnly = findings.NewRemedy("map-privately",
		"map it MAP_PRIVATE or with PROT_WRITE: before Linux 6.2 the kernel pins for writing whatever the access flags say")
	fixNoAccess = findings.NewRemedy("allow-access", "make the range accessible with mprotect first, or register only the part before that page")
	fixHole     = findings.NewRemedy("register-mapped-memory",
		"check the address and the length, and that the memory has not been freed; register each mapped part by itself")
	fixPastEnd = findings.NewRemedy("extend-the-file", "extend the file with ftruncate or fallocate first, or register only as much as it has")
	fixGPU     = findings.NewRemedy("register-gpu-memory",
		"export the GPU memory as a dma-buf (cuMemGetHandleForAddressRange, hsa_amd_portable_export_dmabuf) and call ibv_reg_dmabuf_mr; "+
			"or load a peer memory module (nvidia-peermem), which needs a vendor's RDMA stack; or copy through host memory")
	fixDeviceMemory = findings.NewRemedy("register-a-dma-buf",
		"have the driver export it as a dma-buf and call ibv_reg_dmabuf_mr, or copy through ordinary memory")
	fixFileBacked = findings.NewRemedy("keep-off-the-disk",
		"put the file on tmpfs or hugetlbfs, map it MAP_PRIVATE, or register it with IBV_ACCESS_ON_DEMAND where the device has that")
	fixTmpfs     = findings.NewRemedy("enlarge-tmpfs", "give the tmpfs more room (mount -o remount,size=; --shm-size for a container), or remove other files from it")
	fixHugePages = findings.NewRemedy("add-huge-pages", "raise vm.nr_hugepages on the right NUMA node, and the cgroup's hugetlb limit if it has one")
)

// gpuFile matches what the drivers of NVIDIA, AMD, Intel and Huawei let a process map.
var gpuFile = regexp.MustCompile(`^/dev/(nvidia|kfd|dri/|accel/|davinci)`)

// diagnosePage makes the kernel's checks, in its order, on the page that it refused.
func (c refusedCall) diagnosePage() diagnosis {
	page := &c.facts.Page
	name := cmp.Or(page.Mapping, "a mapping")
	say := func(reason report.Refusal, remedy findings.Remedy, format string, values ...any) diagnosis {
		return diagnosis{reason, remedy, c.whichPage() + " " + fmt.Sprintf(format, values...)}
	}
	switch {
	case page.Mapped.Empty():
		return say(report.RefusalHole, fixHole, "is not mapped")
	case gpuFile.MatchString(page.Mapping):
		return say(report.RefusalDeviceMemory, fixGPU, "is memory of a GPU driver, mapped from %s", name)
	case page.OfDevice:
		return say(report.RefusalDeviceMemory, fixDeviceMemory, "is a device's memory, mapped from %s", name)
	case !page.Readable && !page.Writable:
		if driver := c.gpuDriver(); driver != "" && page.Address <= c.FailedPin.Start {
			return say(report.RefusalDeviceMemory, fixGPU, "has no access, and the process uses %s: that is how a pointer to GPU memory looks", driver)
		}
		return say(report.RefusalNoAccess, fixNoAccess, "lies in %s of %s that is PROT_NONE", layout.Bytes(page.Mapped.Bytes()), name)
	case !page.Writable && c.FailedPin.Writable:
		return say(report.RefusalReadOnly, fixReadOnly, "lies in %s of %s that is read-only, and write access was asked for", layout.Bytes(page.Mapped.Bytes()), name)
	case !page.Readable && !c.FailedPin.Writable:
		return say(report.RefusalNoAccess, fixNoAccess, "lies in %s, which lacks PROT_READ", name)
	case page.FileSystem != "" && page.Offset >= page.FileBytes:
		return say(report.RefusalPastEnd, fixPastEnd, "lies past the end of %s, which has %s", name, layout.Bytes(page.FileBytes))
	case page.Marked || page.FileSystem == "secretmem":
		return say(report.RefusalNoAccess, fixNoAccess, "of %s is a guard page, or is poisoned or secret", name)
	case c.FailedPin.Errno == ledger.ErrNotSupported:
		return say(report.RefusalFileBacked, fixFileBacked, "lies in %s on %s with DAX, whose pages cannot stay pinned", name, page.FileSystem)
	case page.Shared && !page.Writable:
		return say(report.RefusalReadOnly, fixSharedReadOnly, "lies in %s, which is shared and read-only", name)
	case page.FileSystem == "tmpfs":
		return say(report.RefusalNoSpace, fixTmpfs, "lies %s into %s, and its tmpfs has no room for it", layout.Bytes(page.Offset), name)
	case page.FileSystem == "hugetlbfs":
		return say(report.RefusalNoSpace, fixHugePages, "lies in %s, and no huge page is free for it", name)
	case page.FileSystem != "" && page.Shared:
		return say(report.RefusalFileBacked, fixFileBacked,
			"lies in %s, a shared mapping on %s: from Linux 6.5 a file that is written back cannot be pinned for writing", name, page.FileSystem)
	}
	return say(report.RefusalUnknown, fixArguments, "of %s could not be brought in", name)
}

func (c refusedCall) whichPage() string {
	pages, address := c.l.Pages(c.FailedPin.Range), c.facts.Page.Address
	of := ""
	if c.Action == trace.ActionCreate {
		of = " of its memory"
	}
	return fmt.Sprintf("page %s of %s%s, at %s,",
		layout.Count((address-min(address, pages.Start))/c.l.PageSize+1), layout.Count(pages.Bytes()/c.l.PageSize), of, report.Address(address))
}

// gpuDriver returns a file of a GPU driver that the process has mapped, or "".
func (c refusedCall) gpuDriver() string {
	for span := range c.Process.Mappings.All() {
		if gpuFile.MatchString(span.Value.Name) {
			return span.Value.Name
		}
	}
	return ""
}
