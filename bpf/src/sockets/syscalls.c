/* The raw tracepoints at each system call's entry and exit. */

#define ERROR_INTERRUPTED (-4)
#define ERROR_AGAIN (-11)
#define ERROR_BROKEN_PIPE (-32)
#define ERROR_RESET (-104)
#define ERROR_TIMED_OUT (-110)
#define MESSAGE_PEEK 2
#define MESSAGE_VECTOR 16 /* msg_iov in struct msghdr */
#define IO_URING_WAITS 1
#define QUICK_WRITE (256 << 10)
#define TLS_HANDSHAKE_ROUNDS 2

static struct pt_regs *syscall_regs(struct tracepoint_context *ctx __attribute__((unused)))
{
#ifdef READ_ONLY_CAST
	struct pt_regs *(*cast)(u64, u32) = (void *)READ_ONLY_CAST;

	return cast(ctx->arguments[0], REGISTERS_TYPE);
#else
	return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
#endif
}

/* Points the thread's transfer at the socket, and says which side of it the process is. */
static u32 open_transfer(struct server_thread *thread, u32 operation, struct pt_regs *regs)
{
	struct transfer *transfer = &thread->transfer;
	u64 first = SYSCALL_ARGUMENT_0(regs), second = SYSCALL_ARGUMENT_1(regs);
	u64 third = SYSCALL_ARGUMENT_2(regs), sock;
	u32 inode = 0;

	/* The verifier allows no arithmetic on `regs`, which a choice among loads would become. */
	OPAQUE(first);
	OPAQUE(second);
	OPAQUE(third);
	sock = stream_of(operation & ON_SECOND ? second : operation & ON_THIRD ? third : first, &inode);
	*transfer = (struct transfer){.key = {thread->stretch.pid, inode}, .sock = sock, .is_whole = true};
	if (!sock)
		return SIDE_NEITHER;
	transfer->time = bpf_ktime_get_ns();
	return side_of(sock);
}

static void point_at_bytes(struct transfer *transfer, u32 operation, u64 argument, u64 bytes)
{
	transfer->left = bytes;
	if (operation & AS_MESSAGE) {
		transfer->next_vector = user_word(argument + MESSAGE_VECTOR);
	} else if (operation & AS_VECTOR) {
		transfer->next_vector = argument;
	} else {
		transfer->address = operation & AS_FILE ? 0 : argument;
		transfer->piece = bytes;
	}
}

/* A poll of one descriptor is how a thread waits with a timeout, and a select of none is a sleep. */
static bool ends_turn(u32 operation, struct pt_regs *regs)
{
	u64 first = SYSCALL_ARGUMENT_0(regs), second = SYSCALL_ARGUMENT_1(regs);

	OPAQUE(first);
	OPAQUE(second);
	return operation & DO_EPOLL || (operation & DO_POLL ? (u32)second > 1 : (u32)first > 0);
}

static void close_connection(void *ctx, struct server_thread *thread, bool is_last_use)
{
	struct transfer *transfer = &thread->transfer;
	struct connection *connection = find_connection(&transfer->key, false);
	u64 sock = transfer->sock;

	if (!connection)
		return;
	connection->is_shut = true;
	if (connection->is_tls && !connection->ssl && connection->turnarounds)
		count_connection(connection, thread->stretch.pid, UNTIMED_TLS);
	if (connection->answered != connection->received) {
		transfer->is_closing = true;
		transfer->is_last_use = is_last_use;
		transfer->fate = shut_directions(sock) & RECEIVING_SHUT ? FATE_HUNG_UP : FATE_CUT_SHORT;
		if (connection->reply.state != UNTIL_CLOSE)
			claim_turn(thread, oldest_request(&transfer->key, connection), transfer->time);
		go_to_step(ctx, false, STEP_END);
	}
	if (is_last_use)
		remove_connection(&transfer->key, connection);
}

static void begin_write(struct server_thread *thread, u32 side)
{
	struct transfer *transfer = &thread->transfer;
	struct connection *connection = find_connection(&transfer->key, true);

	if (!connection)
		return;
	if (side == SIDE_CONNECTED) {
		write_to_service(thread, connection, transfer->sock, transfer->time);
	} else if (!connection->is_given_up) {
		transfer->is_write = thread->is_writing = true;
		transfer->had_fin = shut_directions(transfer->sock) & RECEIVING_SHUT;
		thread->sleeps = times_slept();
		claim_turn(thread, oldest_request(&transfer->key, connection), transfer->time);
	}
}

/* sys_enter(regs, number) */
int on_socket_enter(struct tracepoint_context *ctx)
{
	u32 operation, side;
	struct server_thread *thread;
	struct pt_regs *regs;

	count_hooked_call(RUNTIME);
	if (!may_be_server())
		return 0;
	operation = operation_of(ctx->arguments[1]);
	OPAQUE(operation);
	if (!operation || operation & (DO_READ | DO_CONNECT | DO_FUTEX) ||
	    !(thread = this_server_thread()))
		return 0;
	regs = syscall_regs(ctx);
	if (operation & (DO_EPOLL | DO_POLL | DO_SELECT)) {
		if (operation & DO_EPOLL)
			thread->has_epolled = true;
		if (ends_turn(operation, regs))
			enter_poll(thread);
	} else if (operation & DO_ACCEPT) {
		cut(thread, 0, bpf_ktime_get_ns());
	} else if (operation & DO_IO_URING) {
		/* A loop that polls uses it for files at most. */
		if (SYSCALL_ARGUMENT_3(regs) & IO_URING_WAITS && !thread->has_polled &&
		    thread->io_uring_waits < 4 && ++thread->io_uring_waits == 4)
			count_untimed(thread->stretch.pid, UNTIMED_IO_URING);
	} else if ((side = open_transfer(thread, operation, regs)) == SIDE_NEITHER &&
		   !(operation & DO_CLOSE && thread->transfer.sock)) {
		if (operation & DO_WRITE)
			hand_back(thread, SYSCALL_ARGUMENT_2(regs));
	} else if (operation & DO_WRITE) {
		begin_write(thread, side);
	} else if (operation & DO_CLOSE || (u32)SYSCALL_ARGUMENT_1(regs)) { /* not SHUT_RD */
		close_connection(ctx, thread, operation & DO_CLOSE);
	}
	return 0;
}

static void end_write(void *ctx, struct server_thread *thread, u32 operation, u64 argument, s64 result)
{
	struct transfer *transfer = &thread->transfer;
	struct connection *connection = find_connection(&transfer->key, false);
	struct request *request;

	thread->is_writing = false;
	if (!connection)
		return;
	/* The client that a write wakes often takes the CPU, and has its reply before we return. */
	if (result > QUICK_WRITE || times_slept() != thread->sleeps)
		transfer->time = bpf_ktime_get_ns();
	if (result == ERROR_BROKEN_PIPE || result == ERROR_RESET || result == ERROR_TIMED_OUT) {
		transfer->is_closing = true;
		transfer->fate = FATE_HUNG_UP;
		connection->reply.state = IDLE;
		go_to_step(ctx, false, STEP_END);
	}
	if ((request = find_request(thread->stretch.pid, thread->stretch.request)))
		request->waits_for_client = result == ERROR_AGAIN || is_full(transfer->sock);
	if (result <= 0)
		return;
	connection->written = transfer->time;
	connection->last_was_write = true;
	connection->had_fin = transfer->had_fin;
	if (!connection->is_tls || operation & AS_FILE) {
		point_at_bytes(transfer, operation, argument, result);
		go_to_step(ctx, false, STEP_BYTES);
	} else if ((connection->unsent -= result) <= 0 && connection->is_flushing) {
		go_to_step(ctx, false, STEP_END);
	}
}

static void read_from_client(void *ctx, struct server_thread *thread, struct connection *connection,
			     u32 operation, u64 argument, s64 result)
{
	struct transfer *transfer = &thread->transfer;
	u64 id = oldest_request(&transfer->key, connection);

	if (result > 0)
		connection->arrived = arrival(transfer->sock, transfer->time);
	if (connection->is_given_up)
		id = 0;
	else if (id && connection->request.state != IDLE)
		id = request_id(&transfer->key, connection->received - 1);
	take_turn(thread, id, transfer->time, result > 0 ? CAUSE_CLIENT : CAUSE_UNKNOWN,
		  result > 0 ? connection->arrived : thread->woke, 0);
	if (connection->is_given_up || result <= 0)
		return;
	if (connection->last_was_write && connection->turnarounds < 255)
		connection->turnarounds++;
	connection->last_was_write = false;
	connection->sock = transfer->sock;
	thread->tls.last_read = transfer->key;
	if (!connection->is_tls) {
		point_at_bytes(transfer, operation, argument, result);
		go_to_step(ctx, false, STEP_BYTES);
	} else if (!connection->ssl && connection->turnarounds > TLS_HANDSHAKE_ROUNDS) {
		count_connection(connection, thread->stretch.pid, UNTIMED_TLS);
	}
}

/* sys_exit(regs, result) */
int on_socket_exit(struct tracepoint_context *ctx)
{
	s64 result = ctx->arguments[1];
	struct connection *connection;
	struct server_thread *thread;
	u64 second, third, fourth;
	struct pt_regs *regs;
	u32 operation, side;

	if (!may_be_server())
		return 0;
	regs = syscall_regs(ctx);
	operation = operation_of(SYSCALL_NUMBER(regs));
	second = SYSCALL_ARGUMENT_1(regs);
	third = SYSCALL_ARGUMENT_2(regs);
	fourth = SYSCALL_ARGUMENT_3(regs);
	OPAQUE(operation);
	OPAQUE(third);
	OPAQUE(fourth);
	if (!operation || operation & (DO_ACCEPT | DO_CLOSE | DO_SHUTDOWN | DO_IO_URING) ||
	    (operation & DO_READ && (result == ERROR_AGAIN || result == ERROR_INTERRUPTED)) ||
	    (operation & WITH_FLAGS && (operation & AS_MESSAGE ? third : fourth) & MESSAGE_PEEK) ||
	    !(thread = this_server_thread()))
		return 0;
	if (operation & DO_WRITE) {
		if (thread->is_writing)
			end_write(ctx, thread, operation, second, result);
		return 0;
	}
	if (!(operation & (DO_READ | DO_CONNECT))) {
		if (operation & DO_FUTEX)
			leave_futex(thread);
		else if (thread->stretch.is_polling)
			leave_poll(thread);
		return 0;
	}
	if ((side = open_transfer(thread, operation, regs)) == SIDE_NEITHER)
		return 0;
	thread->tls.last_read.inode = 0;
	if (!(connection = find_connection(&thread->transfer.key, true))) {
		if (side == SIDE_ACCEPTED && result > 0 && is_first_refusal(&thread->transfer.key))
			count_untimed(thread->stretch.pid, UNTIMED_TABLE_FULL);
		cut(thread, 0, thread->transfer.time);
	} else if (operation & DO_CONNECT) {
		ask_service(thread, connection, thread->transfer.sock, thread->transfer.time);
		connection->is_connecting = true;
	} else if (side == SIDE_CONNECTED) {
		read_from_service(thread, connection, thread->transfer.sock, result,
				  thread->transfer.time);
	} else {
		read_from_client(ctx, thread, connection, operation, second, result);
	}
	return 0;
}
