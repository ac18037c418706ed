/* inherited FILE [ARG...] writes to FILE what it was started with. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Copies the lines of a file whose label, up to the colon, is among labels, or all of them. */
static void copy_lines(FILE *out, const char *path, const char *labels)
{
	FILE *in = fopen(path, "r");
	char line[256], label[256];

	while (fgets(line, sizeof(line), in))
		if (!labels || (sscanf(line, "%s", label) == 1 && strstr(labels, label)))
			fputs(line, out);
	fclose(in);
}

int main(int argc, char **argv, char **variables)
{
	char *text, path[64], target[PATH_MAX];
	size_t bytes;
	FILE *out = open_memstream(&text, &bytes), *file;

	for (int fd = 0; fd < 1024; fd++) {
		ssize_t length;

		sprintf(path, "/proc/self/fd/%d", fd);
		if ((length = readlink(path, target, sizeof(target))) < 0)
			continue;
		fprintf(out, "fd %d %.*s\n", fd, (int)length, target);
		sprintf(path, "/proc/self/fdinfo/%d", fd);
		copy_lines(out, path, "flags:");
	}
	copy_lines(out, "/proc/self/status", "Umask: Uid: Gid: Groups: SigPnd: SigBlk: SigIgn: SigCgt: CapEff: CapAmb: NoNewPrivs: "
					     "Seccomp: THP_enabled: Cpus_allowed:");
	copy_lines(out, "/proc/self/limits", NULL);
	fprintf(out, "folder %s\ngroup %d\n", getcwd(target, sizeof(target)), getpgrp());
	for (int i = 0; i < argc; i++)
		fprintf(out, "arg %s\n", argv[i]);
	for (; *variables; variables++)
		fprintf(out, "env %s\n", *variables);
	fclose(out);
	file = fopen(argv[1], "w");
	return !file || fputs(text, file) < 0 || fclose(file);
}
