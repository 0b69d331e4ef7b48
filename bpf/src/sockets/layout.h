/* What the programs at the socket share with Python. socket_layout.py mirrors it. */
#pragma once

#define MAX_TURNS 32
#define REQUEST_LINE_BYTES 1024
#define TRACEPARENT_BYTES 80
#define STATUS_BYTES 16
#define EXCHANGES 1024
#define JOBS 1024
#define SERVER_VERSIONS 4096
#define THREAD_SEATS 128
#define REQUEST_SEATS 128
#define SEAT_SCATTER 0x9e3779b9U
#define REQUEST_MARK 0x8000000000000000ULL /* in the `coroutine` of a request's strand_key */

/* A process whose requests are timed. */
struct server {
	u32 triggers[MAX_NESTED]; /* 1 + the index of each, and then zeros */
	u32 hands_off;            /* a pool's threads work for requests that another read */
};

struct connection_key {
	u32 pid, inode;
};

struct tls_key {
	u64 pid, ssl;
};

struct peer_name {
	u16 family, port;
	u8 address[108]; /* or a path */
};

/* What a request was waiting for, before one of its turns. */
enum turn_cause { CAUSE_UNKNOWN, CAUSE_ARRIVAL, CAUSE_CLIENT, CAUSE_SERVICE };

enum turn_flag {
	TURN_DOUBTFUL = 1,  /* it may have been another request's, so its stacks are not shown */
	TURN_CLAIMED = 2,   /* it ended with the request's event, but did not begin with one */
	TURN_AFTER_GAP = 4, /* there was no room for the turns before it */
	TURN_IN_LOOP = 8,   /* its thread may change to other work with no system call */
	TURN_SHARED = 16,   /* other requests that its thread has read are unanswered */
};

/* A stretch of one thread's time. Its records are the thread's own. */
struct turn {
	u64 start, end;
	u64 ready; /* when the wait before it was over */
	u64 peer;  /* with CAUSE_SERVICE: a key of `peers` */
	u64 unclaimed_start, unclaimed_end; /* the thread's latest long stretch that was nobody's */
	u64 first_record, end_record;
	u64 first_event; /* the request's first use of a socket in it */
	u32 thread; /* the `id` of its strand_key */
	u16 cause, flags;
};

/* The turn that a thread is in. */
struct open_turn {
	u32 pid, is_polling;
	u64 request; /* the `coroutine` of its strand_key; 0 while it is nobody's */
	struct turn turn;
};

enum request_fate { FATE_ANSWERED, FATE_HUNG_UP, FATE_CUT_SHORT };

/* Of the request's bytes it holds two lines, and of the reply's the start of one. */
struct request_event {
	u64 kind;
	struct strand_key key;
	u64 awaited; /* the peer that has yet to answer it */
	u64 task;    /* that began its reply, as in a record's header */
	u32 thread;  /* of its latest turn */
	u32 turn_count, line_bytes, traceparents;
	u16 fate, server_port;
	struct peer_name client;
	u8 status[STATUS_BYTES];
	u8 traceparent[TRACEPARENT_BYTES];
	u8 line[REQUEST_LINE_BYTES];
	struct turn turns[MAX_TURNS];
};

struct request {
	struct strand strand; /* it has the calls, one for each trigger, and no records */
	u64 ordinal;          /* among the requests that its thread has read */
	u32 reader;           /* that thread */
	u32 deadline;         /* 1 + its place in `request_deadlines`, or 0 */
	u32 waits_for_client;
	struct request_event event;
};

/* A question to another service and its answer, where the kernel cannot tell who asked. */
struct service_exchange {
	u64 start, answered, read;
	u64 woke; /* when its thread had last slept in a poll, as of `start` */
	u64 peer;
	u32 pid, thread;
};

struct service_exchanges {
	u64 count;
	struct service_exchange each[EXCHANGES];
};

/* A pool thread's time up to its waking of a loop. With no thread, a request's up to its reply. */
struct pool_job {
	u64 start, end;
	u64 end_record; /* 0 if the thread was not recorded */
	u32 pid, thread;
};

struct pool_jobs {
	u64 count;
	struct pool_job each[JOBS];
};

/* In SITE_OPERANDS, at a probe in OpenSSL. */
enum tls_function { TLS_WRITES = 1, TLS_COUNTS_IN_MEMORY = 2 };

enum untimed_reason {
	UNTIMED_HTTP2,
	UNTIMED_TLS,
	UNTIMED_OTHER_PROTOCOL,
	UNTIMED_IO_URING,
	UNTIMED_TABLE_FULL,
	UNTIMED_FRAMING_LOST,
	UNTIMED_REQUEST_UNSEEN,
	UNTIMED_REASONS
};

struct untimed {
	u64 counts[UNTIMED_REASONS];
};
