package providers

import "qtrace/report"

var mlx5 = Provider{
	Driver:        "mlx5",
	SendArrays:    []report.Role{report.RoleSend, report.RoleSendHeads, report.RoleSendData},
	ReceiveArrays: []report.Role{report.RoleReceive},
}
