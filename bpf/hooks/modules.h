// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A module was loaded. It may be an RDMA driver, or the RDMA core. */
#pragma once

#include "ring.h"

struct module_record {
	struct head head;
};

SEC("raw_tp/module_load")
int on_module(u64 *context)
{
	struct module_record *record = open_record(RECORD_MODULE, sizeof(*record), ROOM_ALL, 0, 0);

	if (record)
		send_now(record);
	return 0;
}
