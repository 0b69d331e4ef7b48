/* The connections that a server makes. An answer resumes the request in whose turn it was asked for. */

#define NOTABLE_EXCHANGE 1000000

static void ask_service(struct server_thread *thread, struct connection *connection, u64 sock, u64 now)
{
	struct request *request = find_request(thread->stretch.pid, thread->stretch.request);
	struct peer_name peer;
	u64 key = read_peer(&peer, sock);

	if (!peers.lookup(&key) || !connection->peer)
		peers.update(&key, &peer);
	connection->peer = key;
	connection->asker = thread->stretch.request;
	connection->asked = now;
	connection->asked_woke = thread->woke;
	connection->exchange = 0;
	connection->is_asking = true;
	if (request)
		request->event.awaited = key;
}

static void write_to_service(struct server_thread *thread, struct connection *connection, u64 sock,
			     u64 now)
{
	if (connection->is_connecting)
		take_turn(thread, connection->asker ?: thread->stretch.request, now, CAUSE_SERVICE,
			  thread->woke, connection->peer);
	else if (!connection->is_asking)
		ask_service(thread, connection, sock, now);
	else if (thread->stretch.request && connection->asker != thread->stretch.request)
		connection->asker = 0; /* requests share it */
	connection->is_connecting = false;
}

/* Python matches these with the waits of slow requests, by their times. */
static void note_exchange(struct server_thread *thread, struct connection *connection, u64 answered,
			  u64 now)
{
	u32 first = 0;
	struct service_exchanges *all = exchanges.lookup(&first);
	struct service_exchange *exchange;

	if (!all || !connection->asked || now - connection->asked < NOTABLE_EXCHANGE)
		return;
	if (!connection->exchange || all->count - connection->exchange >= EXCHANGES)
		connection->exchange = ++all->count;
	exchange = &all->each[connection->exchange % EXCHANGES];
	exchange->start = connection->asked;
	exchange->answered = answered;
	exchange->read = now;
	exchange->woke = connection->asked_woke;
	exchange->peer = connection->peer;
	exchange->pid = thread->stretch.pid;
	exchange->thread = thread->stretch.turn.thread;
}

static void read_from_service(struct server_thread *thread, struct connection *connection, u64 sock,
			      s64 result, u64 now)
{
	struct request *request = find_request(thread->stretch.pid, connection->asker);
	u64 answered = result > 0 ? arrival(sock, now) : thread->woke;

	connection->is_asking = connection->is_connecting = false;
	if (request)
		request->event.awaited = 0;
	else if (result >= 0)
		note_exchange(thread, connection, answered, now);
	take_turn(thread, connection->asker, now, CAUSE_SERVICE, answered, connection->peer);
}
