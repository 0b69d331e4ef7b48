/* Sleeps among busy threads, and a wait that another thread's page fault ends. */
#define _GNU_SOURCE
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "timing.h"

#define THREADS 8
#define CALLS 25
#define SLEEPS 50

static volatile int over;

/* The work uses up the thread's slice, so that it is often preempted in the system call. */
FUNCTION void handle(void)
{
	for (int i = 0; i < SLEEPS; i++) {
		for (long long end = now() + 100000; now() < end;)
			NO_TAIL_CALL();
		NAP(2);
	}
}

static void *sleeper(void *unused)
{
	for (int i = 0; i < CALLS; i++)
		handle();
	return unused;
}

static void *hog(void *unused)
{
	while (!over)
		NO_TAIL_CALL();
	return unused;
}

static void *touch(void *page)
{
	prctl(PR_SET_NAME, "toucher");
	NAP(50);
	return (void *)(long)*(volatile char *)page;
}

FUNCTION int await_fault(int faults)
{
	struct uffd_msg message;

	return read(faults, &message, sizeof(message)) != sizeof(message);
}

static int fault(void)
{
	void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct uffdio_register range = {{(unsigned long)page, 4096}, UFFDIO_REGISTER_MODE_MISSING, 0};
	struct uffdio_api api = {.api = UFFD_API};
	int faults = syscall(SYS_userfaultfd, 0);
	pthread_t thread;

	if (ioctl(faults, UFFDIO_API, &api) || ioctl(faults, UFFDIO_REGISTER, &range))
		return 1;
	pthread_create(&thread, NULL, touch, page);
	return await_fault(faults);
}

int main(void)
{
	pthread_t threads[THREADS], other;

	setpriority(PRIO_PROCESS, 0, 0); /* the busy threads must not starve the tracer */
	for (long i = sysconf(_SC_NPROCESSORS_ONLN); i > 0; i--)
		pthread_create(&other, NULL, hog, NULL);
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, sleeper, NULL);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	over = 1;
	return fault();
}
