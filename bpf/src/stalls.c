/*
 * auto:stall: a turn of an event loop lasts from a poll's return to its thread's next poll.
 * Both programs run at every system call of the node. The constant is the trigger's index.
 */

#define NO_EPOLL (-1)
#define MAX_NESTED_POLLS 64 /* after as many, the inner loop is taken for the thread's own */
#define MAX_HANDOFFS 3      /* a loop may move to another thread, but not all the time */
#define ERESTART_RESTARTBLOCK 516

/* An attachment's `since` names it here, so nothing outlives it. `id` is a thread or a descriptor. */
struct loop_key {
	u64 since, id;
};

struct event_loop {
	u64 sp; /* at the poll that began this turn */
	s32 epoll;
	u16 nested_polls;
	u16 restarts; /* a signal broke into its poll, which may go on as restart_syscall */
};

struct epoll_owner {
	u32 tid, handoffs;
};

BPF_TABLE("lru_hash", struct loop_key, struct event_loop, event_loops, 2048);
BPF_TABLE("lru_hash", struct loop_key, struct epoll_owner, epoll_owners, 2048);
BPF_TABLE("lru_hash", u64, u64, polls_seen, 2048); /* by `since`: a set of enum polling */

/* Adds to what has been seen of a process, and returns all of that. */
static u64 note_polling(u64 since, u64 news)
{
	u64 *seen = polls_seen.lookup(&since);

	if (!seen) {
		polls_seen.insert(&since, &news);
		return news;
	}
	if (news & ~*seen)
		*seen |= news;
	return *seen;
}

/* Makes this thread the one that polls `epoll`. Returns whether it was already, or the first. */
static bool keeps_epoll(u64 since, s32 epoll)
{
	struct loop_key key = {since, epoll};
	struct epoll_owner first = {bpf_get_current_pid_tgid(), 0};
	struct epoll_owner *owner = epoll_owners.lookup(&key);

	if (!owner) {
		epoll_owners.insert(&key, &first);
		return true;
	}
	if (owner->handoffs >= MAX_HANDOFFS) {
		note_polling(since, POLLING_SHARED);
		return false;
	}
	if (owner->tid == first.tid)
		return true;
	owner->tid = first.tid;
	owner->handoffs++;
	return false;
}

/* Tokio's workers take turns to poll, and the others park on a futex. */
static bool is_tokio_worker(void)
{
	u64 name = kernel_word(bpf_get_current_task() + OFFSET_task_struct_comm);

	return name << 8 == 0x722d6f696b6f7400; /* "tokio-r" */
}

static bool marks_turns(u64 since, s32 epoll)
{
	u64 ids = bpf_get_current_pid_tgid();

	/* Any thread may wait for one socket with poll or select. */
	if (epoll == NO_EPOLL)
		return (u32)ids == ids >> 32 && !(note_polling(since, 0) & POLLING_EPOLL) &&
		       note_polling(since, POLLING_POLL);
	if (is_tokio_worker()) {
		note_polling(since, POLLING_SHARED);
		return false;
	}
	return keeps_epoll(since, epoll) && note_polling(since, POLLING_EPOLL);
}

/* A handler that blocks in poll, or in a loop of its own, is what stalls a loop. */
static bool is_nested_poll(struct event_loop *loop, s32 epoll)
{
	if (loop->epoll == NO_EPOLL || loop->epoll == epoll)
		return false;
	return epoll == NO_EPOLL ||
	       (user_stack_pointer() < loop->sp && loop->nested_polls++ < MAX_NESTED_POLLS);
}

static struct event_loop *this_loop(u64 since)
{
	struct loop_key key = {since, (u32)bpf_get_current_pid_tgid()};

	return event_loops.lookup(&key);
}

/* sys_enter(regs, number) */
int on_poll(struct tracepoint_context *ctx)
{
	u64 number = ctx->arguments[1], since;
	u32 index = constant();
	struct attachment_state *attachment;
	struct event_loop *loop;
	struct strand *strand;
	struct call_state *call;
	struct end end = {0, RETURNED, 0};
	s32 epoll = NO_EPOLL;

	count_hooked_call(index);
	if (!is_epoll(number) && !is_poll(number) && number != POLL_CLOSE && number != POLL_RESTART)
		return 0;
	if (!(attachment = find_attachment(visible_pid(), index)))
		return 0;
	since = attachment->since;
	if (is_epoll(number) || number == POLL_CLOSE)
		epoll = polled_descriptor(ctx->arguments[0]);
	if (number == POLL_CLOSE) {
		struct loop_key key = {since, epoll};

		if (epoll_owners.lookup(&key))
			epoll_owners.delete(&key);
	}
	if (!(loop = this_loop(since)) || !(strand = this_thread(false)) ||
	    !(call = find_call(strand, index, 0)))
		return 0;
	if (number == POLL_CLOSE) { /* a loop's last turn ends with the loop */
		if (epoll == NO_EPOLL || epoll != loop->epoll)
			return 0;
	} else if (number == POLL_RESTART ? !loop->restarts : is_nested_poll(loop, epoll)) {
		return 0;
	} else if (epoll != NO_EPOLL &&
		   (loop->epoll == NO_EPOLL || !keeps_epoll(since, loop->epoll))) {
		call->start = 0; /* it was no turn: the loop had not begun, or another thread ran it */
		return 0;
	}
	end.time = bpf_ktime_get_ns();
	close_missed_wait(ctx, strand, end.time);
	finish(ctx, strand, call, end);
	return 0;
}

static void begin_turn(struct strand *strand, struct call_state *call, u32 index)
{
	struct trigger_config *trigger = triggers.lookup(&index);
	struct statistics *statistics = trigger_statistics.lookup(&index);
	struct attachment_key key = {.pid = strand->pid, .trigger = index};
	struct hits *hits = probe_hits.lookup(&key);
	u64 now;

	if (!trigger || !statistics || !hits)
		return;
	lock_xadd(&statistics->calls, 1);
	lock_xadd(&hits->calls, 1);
	lock_xadd(&hits->emulated, 1); /* a turn's two hooks cost about as much */
	bpf_probe_read_kernel(call, sizeof(*call), zeroed());
	if (!in_any_call(strand))
		forget_earlier_calls(strand);
	call->trigger = index;
	call->before = strand->totals;
	now = bpf_ktime_get_ns();
	call->last_seen = now;
	call->follow_at = now + trigger->follow_after;
	asm volatile("" ::: "memory"); /* a tick may come at any point, and goes by `start` */
	call->start = now;
}

/* sys_exit(regs, result) */
int on_poll_return(struct tracepoint_context *ctx)
{
	u64 number = returning_call(ctx->arguments[0]);
	u32 index = constant(), pid;
	struct attachment_state *attachment;
	struct event_loop fresh = {.epoll = NO_EPOLL}, *loop;
	struct loop_key key;
	struct strand *strand;
	struct call_state *call;

	if (!is_epoll(number) && !is_poll(number) && number != POLL_RESTART)
		return 0;
	pid = visible_pid();
	if (!(attachment = find_attachment(pid, index)) || is_held(pid))
		return 0;
	key = (struct loop_key){attachment->since, (u32)bpf_get_current_pid_tgid()};
	loop = event_loops.lookup(&key);
	strand = this_thread(false);
	if (strand && (call = find_call(strand, index, 0))) {
		if (loop)
			return 0; /* from a nested poll */
		if (call->start >= key.since)
			lose(LOST_END); /* the table of loops had no room for this one */
		call->start = 0;
	}
	/* That starts no loop. Every Rust program checks its standard streams this way. */
	if (!loop && only_looks(number, ctx->arguments[0]))
		return 0;
	if (is_epoll(number))
		fresh.epoll = polled_descriptor(ctx->arguments[0]);
	if ((number == POLL_RESTART && !(loop && loop->restarts)) ||
	    !marks_turns(key.since, fresh.epoll) || !(strand = this_thread(true)) ||
	    !(call = free_call(strand)))
		return 0;
	fresh.sp = user_stack_pointer();
	fresh.restarts = (s64)ctx->arguments[1] == -ERESTART_RESTARTBLOCK;
	if (loop)
		*loop = fresh;
	else
		event_loops.update(&key, &fresh);
	if (strand->wait.start)
		close_missed_wait(ctx, strand, bpf_ktime_get_ns());
	begin_turn(strand, call, index);
	return 0;
}
