/* The programs that tail calls string together. Tracepoints and uprobes each need their own. */

/* Returns only if the kernel's limit on tail calls is reached. */
static void go_to_step(void *ctx, bool tls, u32 step)
{
	if (tls)
		tls_steps.call(ctx, step);
	else
		syscall_steps.call(ctx, step);
}

static struct connection *transfer_connection(struct server_thread *thread)
{
	return thread ? connections.lookup(&thread->transfer.key) : NULL;
}

static int step_bytes(void *ctx, bool tls)
{
	struct server_thread *thread = find_server_thread(this_thread_id());
	struct connection *connection = transfer_connection(thread);

	if (!thread || !connection)
		return 0;
	if (scan_bytes(thread, connection))
		go_to_step(ctx, tls, STEP_END);
	else if (thread->transfer.left)
		go_to_step(ctx, tls, STEP_BYTES);
	else
		return 0;
	give_up(thread, connection, UNTIMED_FRAMING_LOST);
	return 0;
}

static int step_end(void *ctx, bool tls)
{
	struct server_thread *thread = find_server_thread(this_thread_id());
	struct connection *connection = transfer_connection(thread);
	struct transfer *transfer;

	if (!thread || !connection)
		return 0;
	transfer = &thread->transfer;
	end_request(thread, connection);
	FORGET();
	if (connection->reply.status == 101) /* what follows is a WebSocket, say */
		connection->is_given_up = connection->is_counted = true;
	if ((transfer->is_closing || connection->is_given_up) &&
	    connection->answered != connection->received) {
		go_to_step(ctx, tls, STEP_END);
		give_up(thread, connection, UNTIMED_FRAMING_LOST);
	} else if (transfer->left && !connection->is_given_up) {
		go_to_step(ctx, tls, STEP_BYTES);
		give_up(thread, connection, UNTIMED_FRAMING_LOST);
	}
	if (transfer->is_last_use)
		remove_connection(&transfer->key, connection);
	return 0;
}

int on_socket_bytes(void *ctx)
{
	return step_bytes(ctx, false);
}

int on_socket_end(void *ctx)
{
	return step_end(ctx, false);
}

int on_tls_bytes(void *ctx)
{
	return step_bytes(ctx, true);
}

int on_tls_end(void *ctx)
{
	return step_end(ctx, true);
}
