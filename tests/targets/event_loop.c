/*
 * Takes a command a line, each in one turn of its loop, and answers "COMMAND START END".
 * Its argument says how it waits: epoll, poll, read (no loop at all), or shared (two threads
 * that take turns at one epoll descriptor).
 */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define LONG_MS 150

static int loop;
static const char *way;
static pthread_barrier_t pair;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_REALTIME, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

__attribute__((noipa)) static void spin(void)
{
	for (long end = now() + LONG_MS * 1000000L; now() < end;)
		;
}

__attribute__((noipa)) static void wait_for_a_socket(void)
{
	poll(NULL, 0, LONG_MS);
	asm volatile("");
}

__attribute__((noipa)) static void run_an_inner_loop(void)
{
	struct epoll_event event;
	int inner = epoll_create1(0);

	for (int i = 0; i < 3; i++)
		epoll_wait(inner, &event, 1, LONG_MS / 3);
	close(inner);
}

static void turn(void)
{
	struct pollfd input = {0, POLLIN, 0};
	struct epoll_event event;
	char line[64] = "";
	long start;

	if (!strcmp(way, "poll"))
		while (poll(&input, 1, 60000) < 1)
			;
	else if (strcmp(way, "read"))
		while (epoll_wait(loop, &event, 1, -1) < 1)
			;
	if (read(0, line, sizeof(line) - 1) < 1)
		exit(0);
	start = now();
	line[strcspn(line, "\n")] = 0;
	if (!strcmp(line, "spin"))
		spin();
	else if (!strcmp(line, "wait_for_a_socket"))
		wait_for_a_socket();
	else if (!strcmp(line, "run_an_inner_loop"))
		run_an_inner_loop();
	else if (!strcmp(line, "look"))
		poll(&input, 1, 0);
	else if (!strcmp(line, "leave"))
		close(loop);
	printf("%s %ld %ld\n", line, start, now());
	fflush(stdout);
	while (!strcmp(line, "leave") && read(0, line + 8, 8) > 0)
		exit(0);
}

static void *work(void *is_first)
{
	if (!is_first)
		pthread_barrier_wait(&pair);
	for (;;) {
		turn();
		pthread_barrier_wait(&pair); /* lets the other poll */
		pthread_barrier_wait(&pair); /* and parks until it has */
	}
	return NULL;
}

int main(int count, char **arguments)
{
	struct epoll_event input = {.events = EPOLLIN};
	pthread_t thread;

	way = arguments[count - 1];
	if (strcmp(way, "poll") && strcmp(way, "read")) {
		loop = epoll_create1(0);
		epoll_ctl(loop, EPOLL_CTL_ADD, 0, &input);
	}
	if (!strcmp(way, "shared")) {
		pthread_barrier_init(&pair, NULL, 2);
		pthread_create(&thread, NULL, work, NULL);
		work(&thread);
	}
	for (;;)
		turn();
}
