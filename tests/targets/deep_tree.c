/* For that many seconds, descends 60 calls by a random way, so that no two stacks are alike. */
#include <stdlib.h>
#include <time.h>

#define DEPTH 60

static volatile long work;

static void (*const ways[3])(int);

#define WAY(name)                                                                                  \
	static __attribute__((noipa)) void name(int left)                                          \
	{                                                                                          \
		if (left)                                                                          \
			ways[rand() % 3](left - 1);                                                \
		for (int i = 0; i < (left ? 1 : 20000); i++)                                       \
			work++;                                                                    \
	}

WAY(left_way)
WAY(middle_way)
WAY(right_way)

static void (*const ways[3])(int) = {left_way, middle_way, right_way};

__attribute__((noipa)) void handle(int seconds)
{
	struct timespec start, now;

	clock_gettime(CLOCK_MONOTONIC, &start);
	do {
		left_way(DEPTH);
		clock_gettime(CLOCK_MONOTONIC, &now);
	} while (now.tv_sec - start.tv_sec - (now.tv_nsec < start.tv_nsec) < seconds);
}

int main(int count, char **arguments)
{
	handle(count > 1 ? atoi(arguments[1]) : 1);
	return 0;
}
