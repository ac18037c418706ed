package providers

import "qtrace/report"

var hns = Provider{
	Driver: "hns", PopulatesFrom: 64, ClearsWRIDFrom: 64,
	SendArrays:    []report.Role{report.RoleSend},
	ReceiveArrays: []report.Role{report.RoleReceive, report.RoleInlineEntries, report.RoleInlineLists},
}
