/* Runs a command for each line of standard input, and answers with nanoseconds. */
#include "timing.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define PIECES 25

FUNCTION long leaf(long value)
{
	return value + 1;
}

/* Saving a register makes it start with `push`. */
FUNCTION long starts_with_push(long value)
{
	return leaf(value) + value;
}

/* The same, but a pointer leads here, so its end is seen at its `ret`. */
FUNCTION long ends_at_ret(long value)
{
	return leaf(value) + value;
}

long (*volatile pointer)(long) = ends_at_ret;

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

static int by_value(const void *one, const void *other)
{
	return *(const long *)one - *(const long *)other;
}

/*
 * The time of the calls, over what the same work takes in pieces too short for most to be
 * interrupted, in millionths. The pieces come between the calls, so the machine's drift cancels.
 */
static long relative_time(long calls, long steps)
{
	long pieces[calls], total = 0;

	for (long i = 0; i < calls; i++) {
		long long start = now(), middle;

		handle(steps);
		middle = now();
		arithmetic(steps / PIECES);
		pieces[i] = now() - middle;
		total += middle - start;
	}
	qsort(pieces, calls, sizeof(*pieces), by_value);
	return 1000000 * total / (calls * PIECES * pieces[calls / 2]);
}

static void *pushes(void *count)
{
	for (long i = 0; i < (long)count; i++)
		starts_with_push(i);
	return NULL;
}

static void *one_slow_call(void *unused)
{
	timed(1, 50000);
	return unused;
}

static void in_threads(long count, void *(*work)(void *), long argument)
{
	pthread_t threads[count];

	for (long i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, work, (void *)argument);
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
		if (!strcmp(command, "ret"))
			for (long i = 0; i < first; i++)
				ends_at_ret(i);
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
			in_threads(first, one_slow_call, 0);
		if (!strcmp(command, "side-by-side"))
			in_threads(first, pushes, second);
		if (!strcmp(command, "relative")) {
			printf("%ld\n", relative_time(first, second));
			continue;
		}
		printf("%lld\n", strcmp(command, "timed") ? now() - start : timed(first, second));
	}
}
