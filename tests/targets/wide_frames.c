/* For each line "MILLISECONDS-BUSY MILLISECONDS-ASLEEP MILLISECONDS-BUSY", one call on a 4 KB stack. */
#include "timing.h"

#include <string.h>
#include <unistd.h>

FUNCTION void compute(int milliseconds)
{
	SPIN(milliseconds);
}

FUNCTION void doze(int milliseconds)
{
	NAP(milliseconds);
}

FUNCTION void handle(int before, int asleep, int after)
{
	char frame[4096];

	memset(frame, 1, sizeof(frame));
	compute(before);
	doze(asleep);
	compute(after);
	__asm__ volatile("" : : "m"(frame));
}

int main(void)
{
	int before, asleep, after;

	printf("%d\n", getpid());
	while (scanf("%d %d %d", &before, &asleep, &after) == 3) {
		long long start = now();

		handle(before, asleep, after);
		printf("%lld\n", now() - start);
	}
}
