package providers

import "qtrace/report"

// The erdma provider takes its rings from posix_memalign, with a constant page size.
var erdma = Provider{
	Driver: "erdma", RingUnit: 4096, CallocsWRID: true,
	SendArrays: []report.Role{report.RoleSend}, ReceiveArrays: []report.Role{report.RoleReceive},
}
