/* The known workload of `tailsnap probe --self-test`. hardware/self_test.py holds its truth. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* Weak, so that the compiler neither inlines nor specialises it. */
#define FUNCTION __attribute__((weak))

enum { CALLS = 101, SLOW_EVERY = 20, COMPUTE_MS = 30, SLEEP_MS = 20, PAGES = 1009, STEPS = 1009 };
enum { IDLE_THREADS = 512, DEPTH = 100, BRANCHES = 20000000 };

static int is_deep, is_branchy;

/* Touched after each call, so that none becomes a tail call. */
static volatile unsigned long sink;

static long cpu_time_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Its branch follows a random bit, so that it also mispredicts. */
FUNCTION void compute(void)
{
	unsigned long state = 1;

	for (long end = cpu_time_ms() + COMPUTE_MS; cpu_time_ms() < end;)
		for (int i = 0; i < 20000; i++) {
			state = state * 6364136223846793005ul + 1;
			if (state >> 63)
				sink++;
		}
}

/* libc has no frame pointers, which hides its caller. So that caller is not `rest`. */
FUNCTION void sleep_ms(int ms)
{
	usleep(ms * 1000);
	sink++;
}

FUNCTION void rest(void)
{
	sleep_ms(SLEEP_MS);
	sink++;
}

FUNCTION void touch_pages(void)
{
	size_t page = getpagesize(), size = PAGES * page;
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		exit(1);
	madvise(memory, size, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < size; at += page)
		((volatile char *)memory)[at] = 1;
	munmap(memory, size);
	sink++;
}

FUNCTION void step(void)
{
	sink++;
}

/* Deeper than any LBR. */
FUNCTION __attribute__((noinline)) void descend(int depth)
{
	if (depth > 1)
		descend(depth - 1);
	else
		compute();
	sink++;
}

FUNCTION void branch(void)
{
#pragma GCC unroll 1
	for (int i = 0; i < BRANCHES; i++)
		sink++;
}

FUNCTION void handle(int slow)
{
	if (slow) {
		if (is_branchy)
			branch();
		if (is_deep)
			descend(DEPTH);
		else
			compute();
		rest();
		touch_pages();
		/* Last, so that even a short Intel PT history holds them all. */
		for (int i = 0; i < STEPS; i++)
			step();
	}
	sink++;
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

static inline __attribute__((always_inline)) void *serve(void *unused)
{
	for (int call = 1; call <= CALLS; call++) {
		handle(call % SLOW_EVERY == 0);
		if (call % SLOW_EVERY == 0)
			sleep_ms(SLEEP_MS);
	}
	return unused;
}

/* The thread that makes the calls is the last of many. */
static int serve_among_threads(void)
{
	pthread_attr_t small;
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	for (int i = 0; i <= IDLE_THREADS; i++)
		if (pthread_create(&thread, &small, i < IDLE_THREADS ? idle : serve, NULL))
			return 1;
	return pthread_join(thread, NULL);
}

int main(int count, char **arguments)
{
	const char *variant = count > 1 ? arguments[1] : "";

	is_deep = !strcmp(variant, "deep");
	is_branchy = !strcmp(variant, "branches");
	if (!strcmp(variant, "threads"))
		return serve_among_threads();
	serve(NULL);
	return 0;
}
