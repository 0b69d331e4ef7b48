/*
 * The plain text of TLS connections, from uprobes on SSL_read, SSL_write and their _ex forms.
 * Nothing in an SSL object's layout is assumed: its socket is the one that was read just before.
 */

int on_tls_entry(struct pt_regs *ctx)
{
	u64 site = constant();
	struct server_thread *thread = this_server_thread();

	if (!thread)
		return 0;
	count_hit(thread->stretch.pid, SITE_TRIGGER(site), site);
	thread->tls.ssl = FUNCTION_ARGUMENT_0(ctx);
	thread->tls.buffer = FUNCTION_ARGUMENT_1(ctx);
	thread->tls.count_address = FUNCTION_ARGUMENT_3(ctx);
	thread->tls.entered = bpf_ktime_get_ns();
	return 0;
}

/* The accepted connection that the SSL object serves. Its key goes into the transfer. */
static struct connection *tls_connection(struct server_thread *thread, u64 ssl, bool is_read)
{
	struct tls_key key = {.pid = thread->stretch.pid, .ssl = ssl};
	struct connection_key *known = tls_connections.lookup(&key);
	struct connection *connection = known ? connections.lookup(known) : NULL;

	if (known && connection && connection->ssl == ssl && !connection->is_shut) {
		thread->transfer.key = *known;
		return connection;
	}
	connection = is_read ? connections.lookup(&thread->tls.last_read) : NULL;
	if (!connection || !connection->is_tls || connection->ssl)
		return NULL;
	connection->ssl = ssl;
	thread->transfer.key = thread->tls.last_read;
	if (tls_connections.update(&key, &thread->tls.last_read)) {
		give_up(thread, connection, UNTIMED_TABLE_FULL);
		return NULL;
	}
	return connection;
}

/* At each `ret`. With two triggers there are two probes, and the second finds no call. */
int on_tls_exit(struct pt_regs *ctx)
{
	u64 site = constant(), ssl, now = bpf_ktime_get_ns();
	bool is_write = SITE_OPERANDS(site) & TLS_WRITES;
	struct server_thread *thread = this_server_thread();
	s64 bytes = (s32)FUNCTION_RESULT(ctx);
	struct connection *connection;
	struct transfer *transfer;

	if (!thread)
		return 0;
	count_hit(thread->stretch.pid, SITE_TRIGGER(site), site);
	ssl = thread->tls.ssl;
	thread->tls.ssl = 0;
	if (!ssl || bytes <= 0)
		return 0;
	if (SITE_OPERANDS(site) & TLS_COUNTS_IN_MEMORY)
		bytes = user_word(thread->tls.count_address);
	transfer = &thread->transfer;
	*transfer = (struct transfer){.time = now, .is_write = is_write, .is_whole = true};
	if (!(connection = tls_connection(thread, ssl, !is_write)) || connection->is_given_up)
		return 0;
	transfer->sock = connection->sock;
	if (is_write) {
		if (connection->written >= thread->tls.entered)
			transfer->time = connection->written;
		transfer->had_fin = connection->had_fin;
		connection->unsent += bytes;
		claim_turn(thread, oldest_request(&transfer->key, connection), transfer->time);
	}
	point_at_bytes(transfer, 0, thread->tls.buffer, bytes);
	go_to_step(ctx, true, STEP_BYTES);
	return 0;
}
