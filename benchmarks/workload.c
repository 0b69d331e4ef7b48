/* Runs a command for each line of standard input, and answers with nanoseconds. */
#include "timing.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

FUNCTION long leaf(long value)
{
	return value + 1;
}

/* Saving a register makes it start with `push`. */
FUNCTION long starts_with_push(long value)
{
	return leaf(value) + value;
}

/* Aligning the stack makes it start with `sub`. */
FUNCTION long starts_with_sub(long value)
{
	return leaf(value) + 1;
}

FUNCTION long arithmetic(long steps)
{
	unsigned long state = steps;

	while (steps--)
		state = state * 6364136223846793005UL + (state >> 33);
	return state;
}

FUNCTION long handle(long steps)
{
	return arithmetic(steps) + 1;
}

FUNCTION long long timed(long sleeps, long microseconds)
{
	long long start = now();

	if (sleeps)
		usleep(microseconds);
	while (now() < start + microseconds * 1000)
		arithmetic(1000);
	return now() - start;
}

static void *one_slow_call(void *unused)
{
	timed(1, 50000);
	return unused;
}

static void in_threads(long count)
{
	pthread_t threads[count];

	for (long i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, one_slow_call, NULL);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

int main(void)
{
	char command[16];
	long first, second;

	setpriority(PRIO_PROCESS, 0, 0);
	printf("ready\n");
	while (scanf("%15s %ld %ld", command, &first, &second) == 3) {
		long long start = now();

		if (!strcmp(command, "push"))
			for (long i = 0; i < first; i++)
				starts_with_push(i);
		if (!strcmp(command, "sub"))
			for (long i = 0; i < first; i++)
				starts_with_sub(i);
		if (!strcmp(command, "handle"))
			for (long i = 0; i < first; i++)
				handle(second);
		if (!strcmp(command, "fast"))
			for (long i = 0; i < first; i++)
				timed(0, second);
		if (!strcmp(command, "threads"))
			in_threads(first);
		printf("%lld\n", strcmp(command, "timed") ? now() - start : timed(first, second));
	}
}
