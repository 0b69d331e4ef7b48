/*
 * Finding a thread's, a request's and a connection's state.
 *
 * A hash table costs several calls for a look-up, and a lock and an allocation for an entry. So
 * a thread or a request first tries for its seat, which is a place in a small array that its id
 * picks. Only one that finds the seat taken goes into the hash table.
 */

static u64 *seat_owner(u32 seat)
{
	return seat_owners.lookup(&seat);
}

static bool has_seat(u32 seat, u64 id)
{
	u64 *owner = seat_owner(seat);

	return owner && *owner == id;
}

static bool take_seat(u32 seat, u64 id)
{
	u64 *owner = seat_owner(seat);

	return owner && !*owner && !__sync_val_compare_and_swap(owner, 0, id);
}

static void leave_seat(u32 seat)
{
	u64 *owner = seat_owner(seat);

	FORGET(); /* the next owner may start at once */
	if (owner)
		*owner = 0;
}

/* For what a table has no room for, so that it counts once. */
static bool is_first_refusal(struct connection_key *key)
{
	u32 one = 1;

	return !refused.insert(key, &one);
}

static u32 this_thread_id(void)
{
	return TYPED(u32, bpf_get_current_task_btf(), OFFSET_task_struct_pid);
}

static u32 this_process_id(void)
{
#ifdef PID_NAMESPACE
	return visible_pid();
#else
	return TYPED(u32, bpf_get_current_task_btf(), OFFSET_task_struct_tgid);
#endif
}

static u64 *server_version(u32 pid)
{
	u32 index = pid % SERVER_VERSIONS;

	return server_versions.lookup(&index);
}

/* This is all that nearly every other process pays for. */
static bool may_be_server(void)
{
	u64 *version = server_version(this_process_id());

	return version && *version;
}

static struct server_thread *find_server_thread(u32 id)
{
	u32 seat = id % THREAD_SEATS;
	struct server_thread *thread;

	if (!has_seat(REQUEST_SEATS + seat, id))
		return server_threads.lookup(&id);
	thread = seated_threads.lookup(&seat);
	FORGET(); /* or the compiler makes one call of the two, which the kernel cannot inline */
	return thread;
}

static void remove_server_thread(u32 id)
{
	if (has_seat(REQUEST_SEATS + id % THREAD_SEATS, id))
		leave_seat(REQUEST_SEATS + id % THREAD_SEATS);
	else
		server_threads.delete(&id);
}

static struct server_thread *add_server_thread(u32 pid, u32 id)
{
	struct connection_key key = {.inode = id};
	struct server_thread *thread = zeroed();
	u32 seat = id % THREAD_SEATS;

	if (!thread || is_held(pid))
		return NULL;
	remove_server_thread(id);
	if (take_seat(REQUEST_SEATS + seat, id))
		seated_threads.update(&seat, thread);
	else
		server_threads.update(&id, thread);
	if (!(thread = find_server_thread(id))) {
		if (is_first_refusal(&key))
			count_untimed(pid, UNTIMED_TABLE_FULL);
		return NULL;
	}
	thread->stretch.pid = pid;
	thread->stretch.turn.thread = id;
	return thread;
}

/* NULL unless the current process is a server. */
static struct server_thread *this_server_thread(void)
{
	u32 pid = this_process_id(), id = this_thread_id();
	struct server_thread *thread = find_server_thread(id);
	u64 *latest = server_version(pid), version;
	struct server *server;

	if (!latest)
		return NULL;
	version = *latest;
	if (thread && thread->stretch.pid == pid && thread->server_version == version)
		return thread;
	if (!version || !(server = servers.lookup(&pid)))
		return NULL;
	if ((!thread || thread->stretch.pid != pid) && !(thread = add_server_thread(pid, id)))
		return NULL;
	thread->server_version = version;
	thread->server = *server;
	thread->trigger = server->triggers[0] - 1;
	thread->may_help = server->hands_off;
	return thread;
}

/* sched_process_exit */
int on_server_thread_gone(void *ctx __attribute__((unused)))
{
	if (may_be_server())
		remove_server_thread(this_thread_id());
	return 0;
}

static u64 request_id(struct connection_key *key, u32 number)
{
	return REQUEST_MARK | (u64)number << 32 | key->inode;
}

/* The request that the next reply is to, or 0. */
static u64 oldest_request(struct connection_key *key, struct connection *connection)
{
	return connection->answered == connection->received ? 0 : request_id(key, connection->answered);
}

/* A connection's requests share one, which is then in the CPU's cache. */
static u32 request_seat(u64 id)
{
	return (u32)id * SEAT_SCATTER / (0x100000000 / REQUEST_SEATS);
}

static struct request *seated_request(u32 pid, u64 id)
{
	u32 seat = request_seat(id);
	struct request *request = has_seat(seat, id) ? seated_requests.lookup(&seat) : NULL;

	return request && request->strand.key.id == pid ? request : NULL;
}

static struct request *find_request(u32 pid, u64 id)
{
	struct strand_key key = {.coroutine = id, .id = pid};

	return id ? seated_request(pid, id) ?: requests.lookup(&key) : NULL;
}

/* Its calls are free. Its line and its turns may hold another's, beyond their counts. */
static struct request *add_request(struct strand_key *key)
{
	u32 seat = request_seat(key->coroutine);
	struct request *request;

	if (!take_seat(seat, key->coroutine)) {
		if ((request = zeroed()))
			requests.update(key, request);
		return requests.lookup(key);
	}
	if (!(request = seated_requests.lookup(&seat)))
		return NULL;
#pragma unroll
	for (int i = 0; i < MAX_NESTED; i++)
		request->strand.calls[i].start = 0;
	__builtin_memset(&request->ordinal, 0,
			 __builtin_offsetof(struct request, event.client) - sizeof(struct strand));
	__builtin_memset(request->event.status, 0, STATUS_BYTES);
	return request;
}

static void remove_request(struct strand_key *key)
{
	if (seated_request(key->id, key->coroutine))
		leave_seat(request_seat(key->coroutine));
	else
		requests.delete(key);
}

static struct connection *find_connection(struct connection_key *key, bool create)
{
	struct connection *connection = connections.lookup(key);

	if (connection || !create || !(connection = zeroed()))
		return connection;
	connections.insert(key, connection);
	return connections.lookup(key);
}

static void remove_connection(struct connection_key *key, struct connection *connection)
{
	struct tls_key tls = {.pid = key->pid, .ssl = connection->ssl};
	struct connection_key *known = tls.ssl ? tls_connections.lookup(&tls) : NULL;

	if (known && known->inode == key->inode) /* or else its SSL object serves another by now */
		tls_connections.delete(&tls);
	connections.delete(key);
}
