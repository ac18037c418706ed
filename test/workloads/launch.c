/* launch SETTING... -- PROGRAM [ARG...] changes what a program inherits, and runs it.
 *
 * ignore=MASK, block=MASK  signals, in hexadecimal as in /proc/PID/status
 * close=FD                 a closed descriptor
 * null=FD                  /dev/null, open to read and write
 * env=TEXT                 one more entry of the environment, which is otherwise empty
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char *variables[argc];
	unsigned long mask;
	int count = 0, fd;

	/* The C library refuses to touch its own signals, so these are raw calls. */
	for (argv++; *argv && strcmp(*argv, "--"); argv++) {
		if (sscanf(*argv, "ignore=%lx", &mask) == 1) {
			for (int number = 1; number <= 64; number++) {
				unsigned long action[4] = { (unsigned long)(mask >> (number - 1) & 1 ? SIG_IGN : SIG_DFL) };

				syscall(SYS_rt_sigaction, number, action, NULL, sizeof(mask));
			}
		} else if (sscanf(*argv, "block=%lx", &mask) == 1) {
			syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
		} else if (sscanf(*argv, "close=%d", &fd) == 1) {
			close(fd);
		} else if (sscanf(*argv, "null=%d", &fd) == 1) {
			dup2(open("/dev/null", O_RDWR | O_CLOEXEC), fd);
		} else if (!strncmp(*argv, "env=", 4)) {
			variables[count++] = *argv + 4;
		} else {
			return 2;
		}
	}
	variables[count] = NULL;
	if (*argv)
		execve(argv[1], argv + 1, variables);
	perror("launch");
	return 2;
}
