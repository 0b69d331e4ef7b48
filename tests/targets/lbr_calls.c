/* Takes a command a line, and answers each. Build it with frame pointers. */
#define _GNU_SOURCE
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "timing.h"

#define FRAMELESS __attribute__((optimize("omit-frame-pointer")))

enum { DEPTH = 50, HOPS = 400, PAGES_A_HOP = 50 };

FUNCTION void spin(void)
{
	SPIN(40);
}

FUNCTION void descend(int levels)
{
	if (levels > 1)
		descend(levels - 1);
	else
		spin();
	NO_TAIL_CALL();
}

/* Half of its page faults come on the first CPU that it may use. */
FUNCTION void hop(void)
{
	size_t page = getpagesize(), size = PAGES_A_HOP * page;
	cpu_set_t allowed, one;
	int cpus[2], found = 0;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			cpus[found++] = cpu;
	for (int turn = 0; turn < HOPS; turn++) {
		char *memory = mmap(0, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		CPU_ZERO(&one);
		CPU_SET(cpus[turn % found], &one);
		sched_setaffinity(0, sizeof(one), &one);
		for (size_t at = 0; at < size; at += page)
			((volatile char *)memory)[at] = 1;
		munmap(memory, size);
	}
}

FUNCTION void handle(const char *command)
{
	if (!strcmp(command, "hop\n"))
		hop();
	else
		descend(strcmp(command, "deep\n") ? 3 : DEPTH);
	__asm__ volatile("nop"); /* a way out that needs no stepping */
}

/* After its tail call, a breakpoint watches for the return. */
FUNCTION void leap(void)
{
	descend(3);
}

/* No probe of this is emulated. */
FRAMELESS FUNCTION int stepped(int value)
{
	return value + 1;
}

#ifdef PROBED_CALL /* which is then its first instruction that the kernel emulates */
FRAMELESS
#endif
FUNCTION void relay(void)
{
	spin();
	__asm__ volatile("nop");
}

int main(void)
{
	char line[16];

	while (puts("ready"), fgets(line, sizeof(line), stdin))
		if (!strcmp(line, "step\n"))
			stepped(1);
		else if (!strcmp(line, "leap\n"))
			leap();
		else
			handle(line);
}
