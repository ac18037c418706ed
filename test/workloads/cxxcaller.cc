// SPDX-License-Identifier: GPL-2.0 OR MIT
// Fills a send queue of hns_0 from a member of a class template.
#include "queues.h"

namespace transport {

template <int Depth> class Sender {
public:
	explicit Sender(adapter &device)
		: device_(device),
		  qp_(looped_qp(qp_attributes(device.pd, made(ibv_create_cq(device.context, Depth, nullptr, nullptr, 0)), Depth)))
	{
	}

	[[gnu::noipa]] void flush(unsigned count)
	{
		ibv_send_wr request = send_request(&device_.message, 1, 0), *bad;

		open_window();
		for (; request.wr_id < count; request.wr_id++)
			if (ibv_post_send(qp_, &request, &bad))
				errx(1, "the send queue is full");
		close_window("post_send", device_.name, "qp", qp_->qp_num);
	}

private:
	adapter &device_;
	ibv_qp *qp_;
};

} // namespace transport

int main()
{
	witness_start();
	adapter device = open_adapter("hns_0");
	transport::Sender<8192>(device).flush(8192);
	end_round();
}
