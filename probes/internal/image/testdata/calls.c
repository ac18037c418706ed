/* subject() goes through each shape of frame that compilers make. The tests stop at every instruction. */
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noinline, used))

static volatile int sink;
static char ring[4096], payload[4096];

KEEP static int leaf(int n) { return n * sink + 1; }

KEEP static int recurse(int n)
{
	int inner = n ? recurse(n - 1) : leaf(n);

	sink = inner;
	return inner + n;
}

KEEP static int variable_frame(int n)
{
	volatile char *scratch = alloca(n);

	scratch[0] = leaf(n);
	return scratch[0];
}

/* With a variable frame and arguments on the stack as well, GCC describes the frame by an expression. */
KEEP static int realigned(int n, int b, int c, int d, int e, int f, int g)
{
	volatile char line[64] __attribute__((aligned(64)));
	volatile char *scratch = alloca(n);

	line[0] = scratch[0] = leaf(b + c + d + e + f + g);
	return line[0];
}

KEEP static int large_frame(int n)
{
	volatile char scratch[5000];

	scratch[n] = leaf(n);
	return scratch[n];
}

KEEP static int copy_inline(size_t n)
{
	memmove(ring, payload, n);
	return ring[0];
}

KEEP static int compare(const void *a, const void *b) { return leaf(*(int *)a) - leaf(*(int *)b); }

KEEP static int through_libc(void)
{
	int numbers[] = { 3, 1, 2 };

	qsort(numbers, 3, sizeof(*numbers), compare);
	return snprintf(ring, sizeof(ring), "%d", numbers[0]);
}

KEEP __attribute__((cold)) static void complain(int n) { sink = n; }

KEEP int has_cold_part(int n)
{
	int before = leaf(n);

	if (__builtin_expect(before == 1, 0)) {
		complain(n);
		complain(before);
	}
	return leaf(before) + before;
}

KEEP int post_locked(int n) { return copy_inline(n) + leaf(n); }

KEEP int post(int n)
{
	sink = 0;
	return post_locked(n + 1);
}

KEEP int subject(int n)
{
	int (*volatile indirect)(int) = post;
	int sum = recurse(n);

	sum += variable_frame(n + 40);
	sum += realigned(n + 40, sink, sink, sink, sink, sink, sink);
	sum += large_frame(n);
	sum += indirect(n + 300);
	sum += has_cold_part(n);
	return sum + through_libc();
}

int main(int argc, char **argv)
{
	(void)argv;
	sink = subject(argc + 2);
	sink = subject(argc + 2);
	return 0;
}
