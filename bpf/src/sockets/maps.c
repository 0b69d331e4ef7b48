/* The state of connections, requests and the threads that serve them. docs/sockets.md has the design. */
#include "sockets/layout.h"

#define WINDOW_BYTES 1024
#define PIECE_BYTES 512
#define CARRY_BYTES 96 /* of a header line that two reads split */
#define DEADLINES 1024

/* How far one direction of a connection has got through a message. */
enum { IDLE, HEAD, BODY, CHUNK_SIZE, CHUNK_EXTENSION, CHUNK, TRAILERS, TRAILER, UNTIL_CLOSE, WHOLE };

struct message {
	u64 remaining; /* of the body or chunk */
	u16 status;
	u8 state, carried, has_length, is_chunked, has_first_line;
	u8 carry[CARRY_BYTES];
};

struct connection {
	/* One that the process accepted. */
	u64 arrived, written; /* the latest bytes of each direction */
	u64 sock, ssl;
	s64 unsent; /* bytes that OpenSSL has taken and the socket has not */
	u64 heads;  /* bit `number % 64` for each request whose method is HEAD */
	u32 received, answered;
	/* One that it made. */
	u64 asker, asked, asked_woke, peer, exchange;
	u8 is_connecting, is_asking;
	u8 is_tls, is_flushing, is_counted, is_given_up, turnarounds, last_was_write, had_fin, is_shut;
	u8 wants_tunnel;
	struct message request, reply;
};

/* The bytes of one read or write, while they are gone through. */
struct transfer {
	struct connection_key key;
	u64 sock, time;
	u64 left;           /* in all */
	u64 address, piece; /* the address is 0 for bytes from a file */
	u64 next_vector;
	u8 is_write, is_whole, had_fin, is_closing, is_last_use, fate;
};

struct tls_call {
	u64 ssl, buffer, count_address, entered;
	struct connection_key last_read;
};

struct server_thread {
	struct open_turn stretch;
	struct server server; /* as of `server_version` */
	u64 server_version;
	u64 woke, sleeps, job_start;
	u64 read, read_by_poll, started; /* ordinals of its requests */
	s64 in_flight;
	u32 trigger;
	u8 has_polled, has_epolled, may_help, helps, is_writing, io_uring_waits;
	struct transfer transfer;
	struct tls_call tls;
	/* A piece of a head, and places in it. Above its 16 bits, the last counts such lines. */
	u64 carried, length, at, line, first_line_end, length_at, traceparent_at;
	u8 was_in_first_line, is_head_over;
	u8 window[WINDOW_BYTES + 128] __attribute__((aligned(8))); /* half is slack for the verifier */
};

struct request_deadline {
	u64 time;
	struct strand_key key;
};

struct deadline_table {
	struct request_deadline each[DEADLINES];
};

BPF_HASH(servers, u32, struct server, 8192);
/* By pid % SERVER_VERSIONS: 0 if none is a server, or a number that changes with their entries. */
BPF_ARRAY(server_versions, u64, SERVER_VERSIONS);
BPF_ARRAY(seat_owners, u64, REQUEST_SEATS + THREAD_SEATS); /* see tables.c */
BPF_ARRAY(seated_requests, struct request, REQUEST_SEATS);
BPF_ARRAY(seated_threads, struct server_thread, THREAD_SEATS);
BPF_HASH(connections, struct connection_key, struct connection, 32768);
BPF_HASH(requests, struct strand_key, struct request, 4096);
BPF_HASH(server_threads, u32, struct server_thread, 8192);
BPF_HASH(tls_connections, struct tls_key, struct connection_key, 32768);
BPF_TABLE("lru_hash", u64, struct peer_name, peers, 2048);
BPF_TABLE("lru_hash", u64, u64, unix_arrivals, 8192);
BPF_TABLE("lru_hash", struct connection_key, u32, refused, 8192);
BPF_ARRAY(exchanges, struct service_exchanges, 1);
BPF_ARRAY(pool_jobs, struct pool_jobs, 1);
BPF_ARRAY(request_deadlines, struct deadline_table, 1);
BPF_ARRAY(untimed_counts, struct untimed, MAX_TRIGGERS);

/* A transfer may hold many messages, and tail calls are the loop over them. */
enum { STEP_BYTES, STEP_END };
BPF_PROG_ARRAY(syscall_steps, 2);
BPF_PROG_ARRAY(tls_steps, 2);

/* Through memory, the verifier forgets a value, and so walks a loop's body only once a round. */
#define FORGET() asm volatile("" ::: "memory")

/* A plain load, which is far cheaper than a helper, from a pointer whose type the verifier knows. */
#define TYPED(type, pointer, offset) (*(type *)((char *)(pointer) + (offset)))

static void count_untimed(u32 pid, u64 reason)
{
	struct server *server = servers.lookup(&pid);

	if (!server || reason >= UNTIMED_REASONS)
		return;
#pragma nounroll
	for (int i = 0; i < MAX_NESTED; i++) {
		u32 index = server->triggers[i] - 1;
		struct untimed *untimed = untimed_counts.lookup(&index);

		if (untimed)
			lock_xadd(&untimed->counts[reason], 1);
	}
}

/* A connection counts once. */
static void count_connection(struct connection *connection, u32 pid, u64 reason)
{
	if (!connection->is_counted)
		count_untimed(pid, reason);
	connection->is_counted = true;
}
