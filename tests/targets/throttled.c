/* One call shares its CPU with a busy thread. The next runs in the cgroup whose file is given. */
#define _GNU_SOURCE
#include "timing.h"
#include <pthread.h>
#include <sched.h>

FUNCTION void handle(void)
{
	long long end = 0;
	struct timespec used;

	do {
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
		end = end ?: used.tv_nsec + 40000000;
	} while (!used.tv_sec && used.tv_nsec < end);
}

static void *crowd(void *done)
{
	while (!*(volatile int *)done)
		;
	return NULL;
}

int main(int count, char **arguments)
{
	pthread_t thread;
	cpu_set_t one;
	FILE *procs;
	int done = 0;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	if (count != 2 || sched_setaffinity(0, sizeof(one), &one) ||
	    pthread_create(&thread, NULL, crowd, &done))
		return 1;
	handle();
	*(volatile int *)&done = 1;
	pthread_join(thread, NULL);
	if (!(procs = fopen(arguments[1], "w")) || fputs("0", procs) < 0 || fclose(procs))
		return 1;
	handle();
}
