/*
 * Functions that return straight after a call, so that only a caller has an emulated instruction
 * near their end. Each line of input is WAY MICROSECONDS, and gets the call's length.
 */
#include "timing.h"

#include <stdint.h>
#include <string.h>
#include <unistd.h>

FUNCTION long spend(long microseconds)
{
	long long start = now();

	while (now() < start + microseconds * 1000)
		;
	return 41;
}

FUNCTION long known(long microseconds)
{
	return spend(microseconds) + 1;
}

FUNCTION long pointed_to(long microseconds)
{
	return spend(microseconds) + 2;
}

long (*volatile pointer)(long) = pointed_to;

/* By arithmetic, which nothing in the file gives away. */
static long (*hidden(void))(long)
{
	char *address;

	asm volatile("lea known+1(%%rip), %0" : "=r"(address));
	return (long (*)(long))(address - 1);
}

FUNCTION long directly(long microseconds)
{
	return spend(known(microseconds) - 42) + 1;
}

FUNCTION long secretly(long microseconds)
{
	return spend(hidden()(microseconds) - 42) + 1;
}

int main(void)
{
	char way[16];
	long microseconds;

	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("ready\n");
	while (scanf("%15s %ld", way, &microseconds) == 2) {
		long long start = now();

		(strcmp(way, "directly") ? secretly : directly)(microseconds);
		printf("%lld\n", now() - start);
		usleep(20000);
	}
}
