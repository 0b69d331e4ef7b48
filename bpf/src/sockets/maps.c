/* The state of connections, requests and the threads that serve them. docs/sockets.md has the design. */
#include "sockets/layout.h"

#define WINDOW_BYTES 1024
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
	u8 window[2 * WINDOW_BYTES + 128] __attribute__((aligned(8))); /* mostly slack for the verifier */
};

struct request_deadline {
	u64 time;
	struct strand_key key;
};

struct deadline_table {
	struct request_deadline each[DEADLINES];
};

struct tls_key {
	u64 pid, ssl;
};

BPF_HASH(servers, u32, struct server, 8192);
BPF_HASH(connections, struct connection_key, struct connection, 32768);
BPF_HASH(requests, struct strand_key, struct request, 4096);
BPF_TABLE("lru_hash", u32, struct server_thread, server_threads, 4096);
BPF_TABLE("lru_hash", struct tls_key, struct connection_key, tls_connections, 32768);
BPF_TABLE("lru_hash", u64, struct peer_name, peers, 2048);
BPF_TABLE("lru_hash", u64, u64, unix_arrivals, 8192);
BPF_TABLE("lru_hash", struct connection_key, u32, refused, 8192);
BPF_ARRAY(exchanges, struct service_exchanges, 1);
BPF_ARRAY(pool_jobs, struct jobs, 1);
BPF_ARRAY(request_deadlines, struct deadline_table, 1);
BPF_ARRAY(untimed_counts, struct untimed, MAX_TRIGGERS);

/* A transfer may hold many messages, and tail calls are the loop over them. */
enum { STEP_BYTES, STEP_END };
BPF_PROG_ARRAY(syscall_steps, 2);
BPF_PROG_ARRAY(tls_steps, 2);

/* Through memory, the verifier forgets a value, and so walks a loop's body only once a round. */
#define FORGET() asm volatile("" ::: "memory")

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

static struct server_thread *find_server_thread(u32 id)
{
	return server_threads.lookup(&id);
}

/* NULL unless the current process is a server. This is all that the others pay for. */
static struct server_thread *this_server_thread(void)
{
	u32 pid = visible_pid(), id;
	struct server *server = servers.lookup(&pid);
	struct server_thread *thread;

	if (!server)
		return NULL;
	id = bpf_get_current_pid_tgid();
	thread = server_threads.lookup(&id);
	if (!thread || thread->stretch.pid != pid) {
		if (is_held(pid) || !(thread = zeroed()))
			return NULL;
		server_threads.update(&id, thread);
		if (!(thread = server_threads.lookup(&id)))
			return NULL;
		thread->stretch.pid = pid;
		thread->stretch.turn.thread = id;
	}
	thread->trigger = server->triggers[0] - 1;
	thread->may_help = server->hands_off;
	return thread;
}

static u64 request_id(struct connection_key *key, u32 number)
{
	return REQUEST_MARK | (u64)number << 32 | key->inode;
}

static struct request *find_request(u32 pid, u64 id)
{
	struct strand_key key = {.coroutine = id, .id = pid};

	return id ? requests.lookup(&key) : NULL;
}

/* The request that the next reply is to, or 0. */
static u64 oldest_request(struct connection_key *key, struct connection *connection)
{
	return connection->answered == connection->received ? 0 : request_id(key, connection->answered);
}

static struct connection *find_connection(struct connection_key *key, bool create)
{
	struct connection *connection = connections.lookup(key);

	if (connection || !create || !(connection = zeroed()))
		return connection;
	connections.insert(key, connection);
	return connections.lookup(key);
}

/* For a connection that `connections` has no room for, so that it counts once. */
static bool is_first_refusal(struct connection_key *key)
{
	u32 one = 1;

	return !refused.insert(key, &one);
}
