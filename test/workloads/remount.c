/* remount ROUNDS SOURCE... runs programs from a tmpfs on ./mnt, and unmounts it the moment each has ended.
 *
 * It prints its id and waits for a line. Then it copies each SOURCE folder to a new mount in turn, and runs
 * "mnt/program -1". Last come ROUNDS of the first SOURCE, with a number of microseconds for it to live.
 * It prints how many umount calls failed.
 */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

static int busy;

static void run_from_mount(const char *source, int microseconds)
{
	char text[256];
	int status;

	snprintf(text, sizeof(text), "cp %s/* mnt", source);
	if (mount("none", "mnt", "tmpfs", 0, NULL) || system(text))
		err(1, "fill a tmpfs");
	snprintf(text, sizeof(text), "%d", microseconds);
	if (!fork())
		_exit(execl("mnt/program", "program", text, NULL));
	if (wait(&status) < 0 || status)
		errx(1, "the program failed");
	if (!umount("mnt"))
		return;
	if (errno != EBUSY || umount2("mnt", MNT_DETACH))
		err(1, "umount");
	busy++;
}

int main(int argc, char **argv)
{
	char line;

	dprintf(1, "job %d ready\n", getpid());
	if (argc < 3 || read(0, &line, 1) != 1)
		return 2;
	for (int i = 2; i < argc; i++)
		run_from_mount(argv[i], -1);
	/* So the end falls at every stage of the tracer's reading. */
	for (int round = 0; round < atoi(argv[1]); round++)
		run_from_mount(argv[2], round % 40 * 50);
	dprintf(1, "busy %d times\n", busy);
	return 0;
}
