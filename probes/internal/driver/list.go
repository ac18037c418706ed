package driver

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// drivers have a file each, and tables.
var drivers = []*driver{
	&bnxtRE,
	&efa,
	&erdma,
	&hns,
	&irdma,
	&mlx4,
	&mlx5,
	&mthca,
	&rxe,
	&siw,
}

// known is every driver of enum rdma_driver_id. The first with an ID counts, so a new table needs no change here.
var known = slices.Concat(drivers, []*driver{
	&generic,
	{id: 3, name: "cxgb3"},
	{id: 4, name: "cxgb4"},
	{id: 7, name: "ocrdma"},
	{id: 8, name: "nes"},
	{id: 10, name: "vmw_pvrdma"},
	{id: 11, name: "qedr"},
	{id: 13, name: "usnic"},
	{id: 15, name: "hfi1"},
	{id: 16, name: "qib"},
	{id: 20, name: "mana", library: "libmana.so"},
	{id: 21, name: "ionic", library: "libionic.so"},
})

// byID returns what is known of a driver, which may be only its number.
func byID(id ID) *driver {
	if i := slices.IndexFunc(known, func(d *driver) bool { return d.id == id }); i >= 0 {
		return known[i]
	}
	return &driver{id: id, name: fmt.Sprintf("driver %d", uint32(id))}
}

var (
	pluginName  = regexp.MustCompile(`^lib.*-rdmav[0-9]+\.so`)
	controlWord = regexp.MustCompile(`create|modify|destroy|reg(_|$)|resize|alloc|open|close`)
)

// IsProvider reports whether a file, named without its folder, is a provider of rdma-core.
func IsProvider(file string) bool {
	return pluginName.MatchString(file) ||
		slices.ContainsFunc(known, func(d *driver) bool { return d.library != "" && strings.HasPrefix(file, d.library) })
}

// IsControlFunction reports whether a function that libibverbs or a provider
// exports is one that creates, changes or destroys an object.
func IsControlFunction(name string) bool {
	exported := strings.HasPrefix(name, "ibv_") ||
		slices.ContainsFunc(known, func(d *driver) bool { return d.directVerbs != "" && strings.HasPrefix(name, d.directVerbs) })
	return exported && controlWord.MatchString(name)
}
