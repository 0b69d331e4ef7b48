/*
 * Every call of handle() spends 20 ms in render(). One in eight has a smaller cause on top.
 * For each call it prints its number, its planted cause and its length in nanoseconds.
 */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000L
#define APART __attribute__((noipa))

static pthread_mutex_t prices = PTHREAD_MUTEX_INITIALIZER;
static sem_t wanted, held;
static volatile long sink;

static long now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

/* A macro, so that the time is the function's own. */
#define WORK(length)                                                         \
	for (long end = now(CLOCK_THREAD_CPUTIME_ID) + (length);             \
	     now(CLOCK_THREAD_CPUTIME_ID) < end;)                            \
		for (int i = 0; i < 50000; i++)                              \
			sink++

APART static void render(void) { WORK(20 * MS); }
APART static void compress(void) { WORK(14 * MS); }
APART static void back_off(void) { usleep(14000); sink++; }
APART static void rebuild_prices(void) { usleep(14000); sink++; }

APART static void read_price(void)
{
	pthread_mutex_lock(&prices);
	pthread_mutex_unlock(&prices);
	sink++;
}

static void *refresher(void *unused)
{
	while (!sem_wait(&wanted)) {
		pthread_mutex_lock(&prices);
		sem_post(&held);
		rebuild_prices();
		pthread_mutex_unlock(&prices);
	}
	return unused;
}

static const struct {
	const char *name;
	void (*run)(void);
} causes[] = {{"compress", compress}, {"back_off", back_off}, {"read_price", read_price}};

APART void handle(long number __attribute__((unused)), int cause)
{
	if (cause >= 0)
		causes[cause].run();
	render();
	sink++;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	/* So that little else on the machine makes a call slow. */
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
	sem_init(&wanted, 0, 0);
	sem_init(&held, 0, 0);
	pthread_create(&thread, NULL, refresher, NULL);
	for (long number = 0; argc > 1 && number < atol(argv[1]); number++) {
		int cause = number >= 24 && number % 8 == 0 ? number / 8 % 3 : -1;
		long start;

		if (cause == 2) {
			sem_post(&wanted);
			sem_wait(&held);
		}
		start = now(CLOCK_MONOTONIC);
		handle(number, cause);
		printf("%ld %s %ld\n", number, cause < 0 ? "none" : causes[cause].name,
		       now(CLOCK_MONOTONIC) - start);
	}
	return 0;
}
