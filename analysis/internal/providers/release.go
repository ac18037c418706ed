package providers

import (
	"regexp"
	"strconv"

	"qtrace/report"
)

// rdma-core ends a library's name with its own release, as in libhns.so.1.0.64.0.
var releaseInName = regexp.MustCompile(`\.so\.\d+\.\d+\.(\d+)\.\d+( \(deleted\))?$`)

// Release returns the major release of rdma-core that the providers came from,
// or else libibverbs. It is 0 if no name tells, or if they differ.
func Release(libraries []report.Library) int {
	for _, provider := range []bool{true, false} {
		var release int
		for _, library := range libraries {
			if match := releaseInName.FindStringSubmatch(library.Path); match != nil && library.Provider == provider {
				major, _ := strconv.Atoi(match[1]) // 0 if it is too long
				if release != 0 && major != release {
					return 0
				}
				release = major
			}
		}
		if release != 0 {
			return release
		}
	}
	return 0
}
