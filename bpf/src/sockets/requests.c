/* A request's start and end. It is a strand with one call for each trigger of its process. */

static struct deadline_table *deadline_table(void)
{
	u32 first = 0;

	return request_deadlines.lookup(&first);
}

/* With no place free it is not followed: it is still reported, but its first records may be gone. */
static void set_request_deadline(struct request *request, u64 time)
{
	struct deadline_table *table = deadline_table();
	u64 place = request->strand.key.coroutine * 0x9e3779b97f4a7c15ULL >> 40;

	if (!table)
		return;
#pragma unroll
	for (int attempt = 0; attempt < 4; attempt++) {
		struct request_deadline *deadline = &table->each[(place + attempt) % DEADLINES];

		if (!deadline->time) {
			deadline->key = request->strand.key;
			deadline->time = time;
			request->deadline = (place + attempt) % DEADLINES + 1;
			return;
		}
	}
	lose(LOST_EVENT);
}

static void clear_request_deadline(struct request *request)
{
	struct deadline_table *table = deadline_table();
	u64 place = request->deadline - 1;

	OPAQUE(place);
	if (table && place < DEADLINES &&
	    table->each[place].key.coroutine == request->strand.key.coroutine)
		table->each[place].time = 0;
}

static void begin_request(struct server_thread *thread, struct connection *connection)
{
	struct transfer *transfer = &thread->transfer;
	struct strand_key key = {request_id(&transfer->key, connection->received++), thread->stretch.pid};
	u64 start = smaller(connection->arrived, transfer->time), due = -1;
	u32 pid = thread->stretch.pid;
	struct request *request = add_request(&key);

	if (!request) {
		count_connection(connection, pid, UNTIMED_TABLE_FULL);
		return;
	}
	request->strand.key = request->event.key = key;
	request->strand.pid = pid;
	request->event.kind = EVENT_REQUEST;
	request->reader = thread->stretch.turn.thread;
	request->ordinal = ++thread->read;
	lock_xadd(&thread->in_flight, 1);
#pragma nounroll
	for (int i = 0; i < MAX_NESTED; i++) {
		struct attachment_key attached = {.pid = pid, .trigger = thread->server.triggers[i] - 1};
		u32 index = attached.trigger;
		struct call_state *call = &request->strand.calls[i];
		struct attachment_state *attachment;
		struct statistics *statistics;
		struct trigger_config *trigger;
		struct hits *hits;

		if (!(trigger = triggers.lookup(&index)))
			break;
		call->flags = call->context.valid = 0;
		if (!(statistics = trigger_statistics.lookup(&index)) ||
		    !(attachment = attachments.lookup(&attached)) || !(hits = probe_hits.lookup(&attached)))
			continue;
		lock_xadd(&statistics->calls, 1);
		lock_xadd(&hits->calls, 1);
		call->trigger = index;
		call->start = call->last_seen = larger(start, attachment->since);
		call->follow_at = call->start + trigger->follow_after;
		due = smaller(due, call->follow_at);
	}
	set_request_deadline(request, due);
	/* Of requests that come in one read, some servers start on the first, and some on all. */
	if (transfer->is_whole || connection->received - connection->answered == 1)
		take_turn(thread, key.coroutine, transfer->time, CAUSE_ARRIVAL, start, 0);
	else
		thread->stretch.turn.flags |= TURN_DOUBTFUL;
}

/* Sent ahead of the ending. */
static void send_request(struct strand *strand)
{
	struct request *request = (struct request *)strand;
	struct server_thread *thread = find_server_thread(this_thread_id());
	u64 kept = request->event.line_bytes;
	u64 size = __builtin_offsetof(struct request_event, turns) +
		   request->event.turn_count * sizeof(struct turn);

	if (!thread)
		return;
	/* An earlier request may have left its bytes in this seat. */
	OPAQUE(kept);
	if (kept < REQUEST_LINE_BYTES)
		bpf_probe_read_kernel(request->event.line + kept, REQUEST_LINE_BYTES - kept, zeroed());
	if (!request->event.traceparents)
		bpf_probe_read_kernel(request->event.traceparent, TRACEPARENT_BYTES, zeroed());
	read_peer(&request->event.client, thread->transfer.sock);
	request->event.server_port = local_port(thread->transfer.sock);
	OPAQUE(size);
	if (size <= sizeof(request->event))
		events.ringbuf_output(&request->event, size, 0);
}

/* Ends the oldest request of the transfer's connection. */
static void end_request(struct server_thread *thread, struct connection *connection)
{
	struct transfer *transfer = &thread->transfer;
	u64 id = oldest_request(&transfer->key, connection), now = transfer->time;
	struct request *request = find_request(thread->stretch.pid, id);
	struct strand_key key = {id, thread->stretch.pid};
	struct server_thread *reader;

	connection->answered += id != 0;
	connection->is_flushing = false;
	if (!request)
		return;
	request->event.fate = transfer->fate;
	if (connection->reply.state == UNTIL_CLOSE && transfer->is_closing) {
		request->event.fate = FATE_ANSWERED;
		now = connection->written;
	} else if (transfer->had_fin && !transfer->is_closing && has_left(transfer->sock)) {
		request->event.fate = FATE_HUNG_UP;
	}
	connection->reply.state = IDLE;
	reader = request->reader == thread->stretch.turn.thread ? thread
								: find_server_thread(request->reader);
	if (reader)
		lock_xadd(&reader->in_flight, -1);
	if (thread->stretch.request == id)
		cut(thread, 0, transfer->time);
	clear_request_deadline(request);
	EACH_CALL(call, &request->strand)
		if (call->start && !connection->is_given_up)
			finish(NULL, &request->strand, call,
			       (struct end){larger(now, call->start), RETURNED, 0});
	remove_request(&key);
	id = oldest_request(&transfer->key, connection);
	if ((request = find_request(key.id, id)) && !request->event.turn_count)
		take_turn(thread, id, transfer->time, CAUSE_ARRIVAL, transfer->time, 0);
}

BPF_PROG_ARRAY(timer_parts, TIMER_PARTS);

/*
 * A request between its turns is on no thread, so a timer looks out for those that near a threshold.
 * The whole table takes more branches than older verifiers keep track of. So the constant names a
 * part of it, and each part's program calls the next.
 */
int on_request_timer(void *ctx)
{
	struct deadline_table *table = deadline_table();
	u64 now = bpf_ktime_get_ns(), part = constant();

	if (!table)
		return 0;
#pragma nounroll
	for (u64 nth = 0; nth < DEADLINES / TIMER_PARTS; nth++) {
		struct nearing_event event = {.kind = EVENT_NEARING};
		u64 i = part * (DEADLINES / TIMER_PARTS) + nth;
		struct trigger_config *trigger;
		struct request *request;
		u32 index;

		if (table->each[i].time - 1 >= now)
			continue;
		event.key = table->each[i].key;
		table->each[i].time = 0;
		if (!(request = find_request(event.key.id, event.key.coroutine)))
			continue;
		index = request->strand.calls[0].trigger;
		if (!request->strand.calls[1].start && (trigger = triggers.lookup(&index)) &&
		    !worth_following(&request->strand.calls[0], trigger, now))
			continue;
#pragma unroll
		for (int each = 0; each < MAX_NESTED; each++)
			request->strand.calls[each].flags |= CALL_FOLLOWED;
		events.ringbuf_output(&event, sizeof(event), 0);
	}
	timer_parts.call(ctx, part + 1);
	return 0;
}
