/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A workload's own log of its faults and queues, which tests compare with qtrace's report.
 *
 * With WITNESS set, the file $WITNESS.PID gets these lines:
 *
 *	window VERB DEVICE OBJECT NUMBER FAULTS ADDRESS...	a part of the data path
 *	ring DEVICE OBJECT NUMBER KIND ADDRESS BYTES		from the stand-in driver's list
 *	map ADDRESS BYTES					a mapping of a uverbs file
 *	file ADDRESS BYTES					a mapping of any other file
 *	end							the rings are those of the windows before
 *
 * FAULTS is getrusage's count, and the addresses come from a perf event on the same thread. VERB
 * is "-" where the program writes a ring itself, and NUMBER is 0 where it does not know it.
 *
 * Nothing here calls malloc, so the heap is as the provider alone would have left it.
 */
#pragma once

#include <err.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/rseq.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WITNESS_SAMPLE_BYTES (512 << 10)

static struct {
	int file;
	struct perf_event_mmap_page *perf;
	uint64_t from;
	long faults;
	size_t used;
	char text[1 << 20], input[1 << 20];
} witness;

static inline long faults_so_far(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt + usage.ru_majflt;
}

/* Memory that nothing has touched, far from the heap. */
static inline char *cold_memory(size_t bytes)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap of %zu bytes", bytes);
	return (char *)memory;
}

/* So that no fault inside a window is the workload's own: its stack must not grow, nor its code be paged in. */
static inline void warm_up(void)
{
	extern const char __executable_start, etext;
	volatile char stack[1 << 16];

	for (size_t at = 0; at < sizeof(stack); at += 1024)
		stack[at] = 0;
	for (uintptr_t at = (uintptr_t)&__executable_start; at < (uintptr_t)&etext; at += 4096)
		stack[0] = *(const volatile char *)at;
}

static inline void witness_start(void)
{
	const char *prefix = getenv("WITNESS");
	struct perf_event_attr attr;
	void *perf;
	int fd;

	warm_up();
	if (!prefix)
		return;
	snprintf(witness.text, sizeof(witness.text), "%s.%d", prefix, getpid());
	if ((witness.file = open(witness.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644)) < 0)
		err(1, "%s", witness.text);

	memset(&attr, 0, sizeof(attr));
	attr.size = sizeof(attr);
	attr.type = PERF_TYPE_SOFTWARE;
	attr.config = PERF_COUNT_SW_PAGE_FAULTS;
	attr.sample_period = 1;
	attr.sample_type = PERF_SAMPLE_ADDR;
	if ((fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC)) < 0)
		err(1, "perf_event_open");
	/* Read-only makes the kernel overwrite old samples, so there is no tail to look after. */
	if ((perf = mmap(NULL, getpagesize() + WITNESS_SAMPLE_BYTES, PROT_READ, MAP_SHARED, fd, 0)) == MAP_FAILED)
		err(1, "mmap of the sample buffer");
	witness.perf = (struct perf_event_mmap_page *)perf;
}

__attribute__((format(printf, 1, 2))) static inline void testify(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	witness.used += vsnprintf(witness.text + witness.used, sizeof(witness.text) - witness.used, format, args);
	va_end(args);
	if (witness.used >= sizeof(witness.text))
		errx(1, "too much to tell in one round");
}

static inline uint64_t samples_so_far(void)
{
	return witness.perf ? __atomic_load_n(&witness.perf->data_head, __ATOMIC_ACQUIRE) : 0;
}

static inline void open_window(void)
{
	/* The kernel writes here when it has preempted the thread, and a fork makes the page read-only. */
	((volatile struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset))->rseq_cs = 0;

	/* The first pass takes the faults of the bookkeeping itself. */
	for (int pass = 0; pass < 2; pass++) {
		witness.faults = faults_so_far();
		witness.from = samples_so_far();
	}
}

/* Returns the number of faults since open_window(). */
static inline long close_window(const char *verb, const char *device, const char *object, unsigned number)
{
	struct sample { struct perf_event_header header; uint64_t address; };
	uint64_t to = samples_so_far();
	long faults = faults_so_far() - witness.faults;

	if (!witness.perf)
		return faults;
	if (to - witness.from > WITNESS_SAMPLE_BYTES / 2)
		errx(1, "too many faults for the sample buffer");
	testify("window %s %s %s %u %ld", verb, device, object, number, faults);
	for (uint64_t at = witness.from; at < to; at += sizeof(struct sample)) {
		const char *data = (const char *)witness.perf + witness.perf->data_offset;
		const struct sample *sample = (const struct sample *)(data + at % WITNESS_SAMPLE_BYTES);

		if (sample->header.type != PERF_RECORD_SAMPLE)
			errx(1, "samples were lost");
		testify(" %#lx", sample->address);
	}
	testify("\n");
	return faults;
}

/* Starts strtok on the lines of a file. */
static inline char *first_line(const char *path)
{
	int fd = open(path, O_RDONLY);
	size_t used = 0;
	ssize_t got;

	if (fd < 0)
		err(1, "%s", path);
	while ((got = read(fd, witness.input + used, sizeof(witness.input) - 1 - used)) > 0)
		used += got;
	if (got < 0 || used == sizeof(witness.input) - 1)
		errx(1, "cannot read all of %s", path);
	close(fd);
	witness.input[used] = 0;
	return strtok(witness.input, "\n");
}

/* Call it while the queues of the windows so far are still there. */
static inline void end_round(void)
{
	unsigned long start, end;
	int self = getpid();
	char *line, *rest;

	if (!witness.perf)
		return;
	for (line = first_line("/sys/kernel/debug/standin/rings"); line; line = strtok(NULL, "\n"))
		if (strtol(line, &rest, 10) == self)
			testify("ring%s\n", rest);
	for (line = first_line("/proc/self/maps"); line; line = strtok(NULL, "\n"))
		if (strchr(line, '/') && sscanf(line, "%lx-%lx", &start, &end) == 2)
			testify("%s %#lx %lu\n", strstr(line, "/uverbs") ? "map" : "file", start, end - start);
	testify("end\n");
	if (write(witness.file, witness.text, witness.used) != (ssize_t)witness.used)
		err(1, "cannot write to $WITNESS");
	witness.used = 0;
}

/* Lets a test act at this point. */
static inline void pause_for_input(const char *word)
{
	char byte;

	puts(word);
	fflush(stdout);
	while (read(0, &byte, 1) == 1 && byte != '\n')
		;
}
