// The C++ counterpart of calls.c: mangled names, and frames that have exception tables.
#include <functional>
#include <string>
#include <vector>

namespace net {
struct Queue {
	virtual ~Queue() = default;
	virtual int post(const std::string &message) = 0;
};

template <typename Slot> struct Ring : Queue {
	std::vector<Slot> slots;

	__attribute__((noinline)) int post(const std::string &message) override
	{
		std::string copy = message + message;

		slots.push_back(copy.size());
		return slots.size();
	}
};

__attribute__((noinline)) int drain(Queue &queue, const std::function<int(Queue &)> &step)
{
	try {
		return step(queue) + 1;
	} catch (const std::exception &) {
		return -1;
	}
}
} // namespace net

extern "C" __attribute__((noinline)) int subject(int n)
{
	net::Ring<long> ring;

	return net::drain(ring, [n](net::Queue &queue) { return queue.post(std::string(40 + n, 'x')) + 1; });
}

int main(int argc, char **)
{
	// The first call binds the functions that libstdc++ itself imports lazily.
	int warm = subject(argc);

	return subject(argc) != warm;
}
