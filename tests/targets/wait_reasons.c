/* One call of `handle` for each kind of wait. Prints what each one's peer is. Give it a directory. */
#define _GNU_SOURCE
#include "timing.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define WAIT 60
#define CHECK(ok) ((ok) ? (void)0 : (perror(#ok), exit(1)))
#define STEP(name) FUNCTION static void name(void)

static int near, far, idle[2], file, other_file, faults, event_poll;
static char byte, *page;
static sem_t ready;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static int is_filled;

FUNCTION void handle(void (*step)(void))
{
	step();
	NO_TAIL_CALL();
}

static void *start(void *helper)
{
	((void (*)(void))helper)();
	return NULL;
}

/* The helper posts `ready`, and by the time that the call begins it is asleep or at work. */
static void play(const char *name, void (*step)(void), void (*helper)(void), const char *peer)
{
	pthread_t thread;

	if (helper) {
		CHECK(!pthread_create(&thread, NULL, start, helper));
		sem_wait(&ready);
		NAP(2);
	}
	handle(step);
	if (helper)
		pthread_join(thread, NULL);
	printf("%s %s\n", name, peer);
}
#define PLAY(step, helper, peer) play(#step, step, helper, peer)

static void later(void)
{
	sem_post(&ready);
	NAP(WAIT);
}

STEP(reply) { later(); CHECK(write(far, "x", 1) == 1); }
STEP(receive) { CHECK(read(near, &byte, 1) == 1); }
STEP(read_ipv4) { receive(); NO_TAIL_CALL(); }
STEP(read_ipv6) { receive(); NO_TAIL_CALL(); }
STEP(read_unix) { receive(); NO_TAIL_CALL(); }
STEP(read_fifo) { receive(); NO_TAIL_CALL(); }
STEP(sleeps) { NAP(WAIT); }
STEP(polls_nothing) { CHECK(!poll(NULL, 0, WAIT * millisecond / 1000000)); }

STEP(polls_one)
{
	CHECK(poll(&(struct pollfd){near, POLLIN, 0}, 1, -1) == 1);
	receive();
}

STEP(polls_two)
{
	struct pollfd both[] = {{idle[0], POLLIN, 0}, {near, POLLIN, 0}};

	CHECK(ppoll(both, 2, NULL, NULL) == 1);
	receive();
}

STEP(selects)
{
	fd_set set;

	FD_ZERO(&set);
	FD_SET(near, &set);
	CHECK(select(near + 1, &set, NULL, NULL, NULL) == 1);
	receive();
}

STEP(epolls)
{
	struct epoll_event event;

	CHECK(epoll_wait(event_poll, &event, 1, -1) == 1);
	receive();
}

STEP(times_out)
{
	long long end = now() + WAIT * millisecond;

	CHECK(sem_clockwait(&ready, CLOCK_MONOTONIC, &(struct timespec){end / 1000000000, end % 1000000000}));
}

STEP(holds_file) { CHECK(!flock(other_file, LOCK_EX)); later(); CHECK(!flock(other_file, LOCK_UN)); }
STEP(locks_file) { CHECK(!flock(file, LOCK_EX)); }

STEP(syncs)
{
	static char block[1 << 20];

	for (long long end = now() + WAIT * millisecond; now() < end;)
		CHECK(pwrite(file, block, sizeof(block), 0) > 0 && !fsync(file));
}

STEP(faults_in) { byte = *(volatile char *)page; }
STEP(fills_page)
{
	later();
	CHECK(!ioctl(faults, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){.range = {(long)page, 4096}}));
}

STEP(fetch_prices) { later(); NO_TAIL_CALL(); }
STEP(sum_prices) { sem_post(&ready); SPIN(WAIT); }
STEP(log_prices) { NAP(WAIT / 10); }
STEP(holds_asleep) { pthread_mutex_lock(&mutex); fetch_prices(); log_prices(); pthread_mutex_unlock(&mutex); NO_TAIL_CALL(); }
STEP(holds_busy) { pthread_rwlock_wrlock(&table); sum_prices(); log_prices(); pthread_rwlock_unlock(&table); NO_TAIL_CALL(); }
STEP(locks_mutex) { pthread_mutex_lock(&mutex); pthread_mutex_unlock(&mutex); NO_TAIL_CALL(); }
STEP(locks_rwlock) { pthread_rwlock_rdlock(&table); pthread_rwlock_unlock(&table); NO_TAIL_CALL(); }

STEP(fetch_in_pieces)
{
	sem_post(&ready);
	for (int i = 0; i < WAIT * 2; i++)
		usleep(millisecond / 2000);
}

STEP(signals)
{
	fetch_in_pieces();
	log_prices();
	pthread_mutex_lock(&mutex);
	is_filled = 1;
	pthread_mutex_unlock(&mutex);
	pthread_cond_signal(&filled);
	NO_TAIL_CALL();
}

STEP(awaits_condition)
{
	pthread_mutex_lock(&mutex);
	while (!is_filled)
		pthread_cond_wait(&filled, &mutex);
	pthread_mutex_unlock(&mutex);
	NO_TAIL_CALL();
}

/* Returns 0 if the machine lacks the family. A port of 0 becomes the one that was chosen. */
static int connected(void *address, socklen_t size)
{
	int family = ((struct sockaddr *)address)->sa_family, server = socket(family, SOCK_STREAM, 0);

	if (server < 0 || bind(server, address, size))
		return 0;
	CHECK(!listen(server, 1) && !getsockname(server, address, &size));
	CHECK(!connect(near = socket(family, SOCK_STREAM, 0), address, size));
	CHECK((far = accept(server, NULL, NULL)) >= 0);
	return 1;
}

static void play_sockets(const char *directory)
{
	struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
	struct sockaddr_un local = {.sun_family = AF_UNIX};
	char peer[64];

	CHECK(connected(&ipv4, sizeof(ipv4)) && !pipe(idle));
	CHECK((near = fcntl(near, F_DUPFD, 130)) >= 0); /* beyond select()'s first word */
	sprintf(peer, "127.0.0.1:%d", ntohs(ipv4.sin_port));
	PLAY(read_ipv4, reply, peer);
	PLAY(polls_one, reply, peer);
	PLAY(polls_two, reply, peer);
	PLAY(selects, reply, peer);
	CHECK(!epoll_ctl(event_poll = epoll_create1(0), EPOLL_CTL_ADD, near, &(struct epoll_event){.events = EPOLLIN}));
	PLAY(epolls, reply, peer);
	if (connected(&ipv6, sizeof(ipv6))) {
		sprintf(peer, "[::1]:%d", ntohs(ipv6.sin6_port));
		PLAY(read_ipv6, reply, peer);
	}
	snprintf(local.sun_path, sizeof(local.sun_path), "%s/socket", directory);
	CHECK(connected(&local, sizeof(local)));
	PLAY(read_unix, reply, local.sun_path);
}

int main(int count, char **arguments)
{
	struct uffdio_register region = {.mode = UFFDIO_REGISTER_MODE_MISSING};
	char path[512];

	CHECK(count == 2 && !sem_init(&ready, 0, 0));
	play_sockets(arguments[1]);
	snprintf(path, sizeof(path), "%s/fifo", arguments[1]);
	CHECK(!mkfifo(path, 0600) && (near = far = open(path, O_RDWR)) >= 0);
	PLAY(read_fifo, reply, path);
	snprintf(path, sizeof(path), "%s/data", arguments[1]);
	CHECK((file = open(path, O_RDWR | O_CREAT, 0600)) >= 0 && (other_file = open(path, O_RDWR)) >= 0);
	PLAY(locks_file, holds_file, path);
	PLAY(syncs, NULL, path);
	PLAY(sleeps, NULL, "");
	PLAY(polls_nothing, NULL, "");
	PLAY(times_out, NULL, "");

	page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	region.range = (struct uffdio_range){(long)page, 4096};
	faults = syscall(SYS_userfaultfd, 0);
	CHECK(!ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}));
	CHECK(!ioctl(faults, UFFDIO_REGISTER, &region));
	PLAY(faults_in, fills_page, "");

	PLAY(locks_mutex, holds_asleep, "");
	PLAY(locks_rwlock, holds_busy, "");
	PLAY(awaits_condition, signals, "");
}
