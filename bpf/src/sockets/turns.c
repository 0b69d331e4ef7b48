/*
 * Whose turn a thread is in. Its time is cut at each poll and at each use of a socket. A stretch
 * belongs to the request with whose event it began, or else to the one whose reply it ends in.
 */

#define BRIEF_TURN 200000
#define LONG_STRETCH 2000000

static void add_turn(struct request *request, struct turn *turn)
{
	u64 count = request->event.turn_count, last = count - 1;
	struct turn *previous;

	OPAQUE(last);
	if (last < MAX_TURNS) {
		previous = &request->event.turns[last];
		/* Many brief turns for one peer, as in a large transfer, make one wait. */
		if (turn->cause != CAUSE_UNKNOWN && turn->cause == previous->cause &&
		    turn->peer == previous->peer && previous->first_record == previous->end_record &&
		    previous->end - previous->start < BRIEF_TURN) {
			turn->flags |= previous->flags & TURN_AFTER_GAP;
			count = last;
		} else if (count == MAX_TURNS) {
			turn->flags |= TURN_AFTER_GAP;
			count = last;
		}
	}
	OPAQUE(count);
	if (count < MAX_TURNS) {
		request->event.turns[count] = *turn;
		request->event.turn_count = count + 1;
	}
}

/* The span that the program had as current in the first turn that showed one. */
static void adopt_context(struct request *request, struct thread_context *context)
{
	if (request->strand.calls[0].context.valid)
		return;
#pragma unroll
	for (int i = 0; i < MAX_NESTED; i++)
		request->strand.calls[i].context = *context;
}

static u16 loop_flags(struct server_thread *thread)
{
	return thread->in_flight > 1 ? TURN_IN_LOOP | TURN_SHARED : thread->has_epolled * TURN_IN_LOOP;
}

/* Ends the thread's stretch, and begins one of request `next`, or of nobody. */
static void cut(struct server_thread *thread, u64 next, u64 now)
{
	struct request *request = find_request(thread->stretch.pid, thread->stretch.request);
	struct turn *turn = &thread->stretch.turn;
	struct strand *strand = this_thread(true);
	bool wanted = next || (!thread->stretch.is_polling && (thread->in_flight > 0 || thread->helps));

	if (!strand)
		return;
	turn->end = now;
	turn->end_record = strand->totals.records;
	if (request) {
		turn->flags |= loop_flags(thread);
		add_turn(request, turn);
		if (strand->served_context.valid && !(turn->flags & TURN_DOUBTFUL))
			adopt_context(request, &strand->served_context);
	} else if (turn->start && now - turn->start > LONG_STRETCH) {
		turn->unclaimed_start = turn->start;
		turn->unclaimed_end = now;
	}
	thread->stretch.request = next;
	strand->served_context.valid = false;
	turn->start = turn->first_event = now;
	turn->ready = thread->woke;
	turn->first_record = turn->end_record;
	turn->peer = 0;
	turn->cause = CAUSE_UNKNOWN;
	turn->flags = wanted ? 0 : TURN_DOUBTFUL;
	strand->serving = wanted ? now : 0;
	strand->serving_for = thread->trigger;
}

/* The request has had an event on this thread, after a wait that ended at `ready`. */
static void take_turn(struct server_thread *thread, u64 id, u64 now, u16 cause, u64 ready, u64 peer)
{
	struct request *request;

	if (thread->stretch.request == id)
		return;
	request = find_request(thread->stretch.pid, id);
	cut(thread, request ? id : 0, now);
	if (!request)
		return;
	request->event.thread = thread->stretch.turn.thread;
	thread->stretch.turn.cause = cause;
	thread->stretch.turn.ready = ready;
	thread->stretch.turn.peer = peer;
}

/*
 * Some loops read several requests, poll, and only then start on each in order. Whether one that
 * has given no sign yet may have run ahead of this one.
 */
static bool follows_silent_request(struct server_thread *thread, struct request *request)
{
	u64 started = thread->started, ordinal = request->ordinal;

	if (request->reader != thread->stretch.turn.thread)
		return false;
	return ordinal > started ? ordinal > started + 1 : thread->read_by_poll > started;
}

static void note_hand_off(struct server_thread *thread)
{
	u32 pid = thread->stretch.pid;
	struct server *server = servers.lookup(&pid);
	u64 *version = server_version(pid);

	thread->helps = true;
	thread->job_start = bpf_ktime_get_ns();
	if (server && version && !server->hands_off) {
		server->hands_off = true;
		lock_xadd(version, 1);
	}
}

/* Nothing says which request a pool's thread has taken until it replies, so all of it is recorded. */
static void leave_futex(struct server_thread *thread)
{
	if (thread->may_help && !thread->helps && !thread->has_polled && !thread->stretch.request) {
		thread->helps = true;
		cut(thread, 0, thread->job_start = bpf_ktime_get_ns());
	}
}

/* What tells a request's work from the other work of its loop. A fast request has no use for it. */
static void note_reply(struct server_thread *thread, struct request *request, u64 now)
{
	u64 start = request->strand.calls[0].start;
	struct strand *strand;

	if (now - start < NOTABLE_JOB || request->event.status[0] || !(strand = this_thread(false)))
		return;
	if (strand->task_at && !request->event.task)
		request->event.task = user_word(strand->task_at);
	if (thread->may_help && thread->stretch.request != request->strand.key.coroutine)
		note_resumption(thread->stretch.pid, start, now);
}

/* The thread is about to write to the request's client, so it has been working for it. */
static void claim_turn(struct server_thread *thread, u64 id, u64 now)
{
	struct turn *turn = &thread->stretch.turn;
	struct request *request = find_request(thread->stretch.pid, id), *other;

	if (!request)
		return;
	note_reply(thread, request, now);
	if (thread->stretch.request != id) {
		if (!turn->start) { /* nothing of this thread has been seen yet */
			turn->start = request->strand.calls[0].start;
			turn->flags |= TURN_DOUBTFUL;
		}
		if (thread->stretch.request || follows_silent_request(thread, request))
			turn->flags |= TURN_DOUBTFUL;
		if ((other = find_request(thread->stretch.pid, thread->stretch.request))) {
			turn->end = now;
			add_turn(other, turn);
		}
		thread->stretch.request = id;
		if (request->reader != turn->thread && !thread->helps)
			note_hand_off(thread);
		request->event.thread = turn->thread;
		turn->flags |= TURN_CLAIMED;
		turn->first_event = now;
		turn->peer = request->event.awaited;
		turn->cause = request->waits_for_client ? CAUSE_CLIENT
			      : turn->peer		? CAUSE_SERVICE
							: CAUSE_UNKNOWN;
		turn->ready = thread->has_polled || !turn->cause ? thread->woke : turn->start;
		if (turn->flags & TURN_DOUBTFUL)
			cut(thread, id, now);
	}
	turn->flags |= loop_flags(thread);
	if (request->reader == turn->thread)
		thread->started = larger(thread->started, request->ordinal);
}

static void enter_poll(struct server_thread *thread)
{
	thread->stretch.is_polling = thread->has_polled = true;
	thread->started = larger(thread->started, thread->read_by_poll);
	thread->read_by_poll = thread->read;
	thread->sleeps = times_slept();
	cut(thread, 0, bpf_ktime_get_ns());
}

/* While a loop sleeps, none of its requests can go on. So none was ready before it last woke. */
static void leave_poll(struct server_thread *thread)
{
	u64 now = bpf_ktime_get_ns();

	if (times_slept() != thread->sleeps) {
		thread->woke = now;
		thread->started = thread->read;
	}
	thread->stretch.is_polling = false;
	thread->stretch.turn.start = 0;
	cut(thread, 0, now);
}
