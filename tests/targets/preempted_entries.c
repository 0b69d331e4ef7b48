/* Many short calls, while a thread on the same CPU keeps preempting them. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

static volatile int sink;

/* Unoptimised, it starts with a push of one byte. */
void brief(void)
{
	sink++;
}

static void *preempt(void *unused)
{
	while (!usleep(100))
		for (int i = 0; i < 100000; i++)
			sink++;
	return unused;
}

int main(void)
{
	cpu_set_t here;
	pthread_t thread;

	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	if (sched_setaffinity(0, sizeof(here), &here) || pthread_create(&thread, NULL, preempt, NULL))
		return 1;
	for (int i = 0; i < 30000; i++)
		brief();
	return 0;
}
