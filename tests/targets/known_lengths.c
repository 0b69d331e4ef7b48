/*
 * For each line `CALLS MICROSECONDS`, calls handle() that often, for between one and two times that
 * long. It answers with each call's length in nanoseconds, as handle() itself measured it.
 */
#include "timing.h"

#include <unistd.h>

FUNCTION long long handle(long long length)
{
	long long start = now(), end;

	while ((end = now()) < start + length)
		;
	return end - start;
}

int main(void)
{
	long calls, microseconds;

	printf("ready %d\n", getpid());
	while (scanf("%ld %ld", &calls, &microseconds) == 2) {
		while (calls--) {
			printf("%lld ", handle(microseconds * (1000 + rand() % 1000)));
			if (calls % 4 == 0)
				usleep(6 * microseconds); /* so that it is seldom preempted in a call */
		}
		printf("\n");
	}
}
