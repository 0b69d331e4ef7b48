/* The end of a call: its verdict, its count, and the word to Python when it was slow. */

#define MAX_UNREAD 1024
#define EEXIST 17

struct end {
	u64 time;
	u16 outcome;
	u16 flags;
};

static bool has_quota(u32 index, struct trigger_config *trigger, u64 now, bool take)
{
	struct quota *quota = quotas.lookup(&index);

	if (!trigger->per_minute || !quota)
		return true;
	if ((s64)(now - quota->minute_start) >= (s64)MINUTE || !quota->minute_start) {
		if (!take)
			return true;
		quota->minute_start = now;
		quota->used = 0;
	}
	if (quota->used >= trigger->per_minute)
		return false;
	if (take)
		lock_xadd(&quota->used, 1);
	return *(volatile u64 *)&quota->used <= trigger->per_minute;
}

/* A trigger gets only its share of the ring, so that its storm cannot shut the others out. */
static bool has_room(u32 index, bool take)
{
	struct quota *quota = quotas.lookup(&index);
	u32 first = 0;
	u64 *drain = drains.lookup(&first);

	if (!quota || !drain)
		return true;
	if (quota->drain != *drain) {
		quota->drain = *drain;
		quota->unread = 0;
	}
	if (take)
		lock_xadd(&quota->unread, 1);
	return quota->unread <= MAX_UNREAD;
}

/* The smallest i for which `duration` is at most 2^i microseconds. It has no branches to verify. */
static u64 bucket_of(u64 duration)
{
	u64 bits = (duration - (duration != 0)) / 1000;

#pragma unroll
	for (int shift = 1; shift < 64; shift *= 2)
		bits |= bits >> shift;
	return __builtin_popcountll(bits & ((1 << (BUCKETS - 1)) - 1));
}

#ifdef AT_SOCKETS
static void send_request(struct strand *strand);
#endif

static bool send_ending(struct strand *strand, struct call_state *call, struct end end, u16 verdict)
{
	struct ending *ending = events.ringbuf_reserve(sizeof(struct ending));

	if (!ending)
		return false;
	ending->kind = EVENT_ENDED;
	ending->key = strand->key;
	ending->time = end.time;
	ending->cpus = strand->cpus;
	ending->pid = strand->pid;
	describe_task(&ending->thread, bpf_get_current_task());
	ending->outcome = end.outcome;
	ending->verdict = verdict;
	ending->flags = end.flags;
	bpf_probe_read_kernel(&ending->call, sizeof(*call), call);
	bpf_probe_read_kernel(&ending->after, sizeof(ending->after), &strand->totals);
	ending->sent = bpf_ktime_get_ns();
	events.ringbuf_submit(ending, 0);
	return true;
}

/* Whether Python has reported the call as still running. If not, it never will. */
static bool is_counted(struct strand *strand, struct call_state *call)
{
	struct call_key key = {.strand = strand->key, .start = call->start};
	u32 one = 1;

	return call->flags & CALL_FOLLOWED && counted_calls.insert(&key, &one) == -EEXIST;
}

/*
 * Python counts every slow call that it hears of, and the kernel counts the others, so that each
 * has exactly one outcome. `ctx` is given where the thread's stack still shows the callers.
 */
static void finish(void *ctx, struct strand *strand, struct call_state *call, struct end end)
{
	u32 index = call->trigger;
	u64 duration = end.time - call->start, bucket;
	struct statistics *statistics;
	struct trigger_config *trigger;
	u16 verdict = FAST;
	bool send;

	/* With `overdue`, every fast call ends here. */
	if (!duration && end.flags && !(call->flags & CALL_FOLLOWED)) {
		call->start = 0;
		return;
	}
	trigger = triggers.lookup(&index);
	statistics = trigger_statistics.lookup(&index);
	if (!trigger || !statistics)
		return;
	if (end.outcome == SNAPSHOT || duration > trigger->threshold) {
		struct attachment_state *attachment = find_attachment(strand->pid, index);
		struct attachment_key key = {.pid = strand->pid, .trigger = index};
		struct hits *hits = probe_hits.lookup(&key);

		if (attachment && hits && attachment->since <= call->start) {
			lock_xadd(&hits->slow_calls, 1);
			/* Python applies the rate limit to a doubtful call, once it is confirmed. */
			verdict = end.flags & END_UNCONFIRMED || has_quota(index, trigger, end.time, true)
					  ? SLOW
					  : RATE_LIMITED;
		}
	}
	bucket = bucket_of(duration);
	OPAQUE(bucket);
	if (end.outcome != SNAPSHOT && !end.flags && bucket < BUCKETS &&
	    (verdict != FAST || !(call->flags & CALL_END_HIDDEN))) {
		lock_xadd(&statistics->buckets[bucket], 1);
		lock_xadd(&statistics->total_duration, duration);
	}
	if (end.outcome != SNAPSHOT && !(call->flags & CALL_INNER) &&
	    (!end.flags || call->flags & CALL_END_HIDDEN))
		count_length(index, duration, trigger->threshold);
	/* Where ends are hidden, the ones that are seen are not a fair sample. */
	if (duration <= trigger->threshold && end.outcome == RETURNED && !end.flags &&
	    !(call->flags & CALL_END_HIDDEN) && is_sampled(index, end.time))
		end.flags = END_SAMPLED;
	send = (verdict == SLOW || call->flags & CALL_FOLLOWED || end.flags & END_SAMPLED) &&
	       has_room(index, true);
#ifdef AT_SOCKETS
	if (send && (verdict == SLOW || end.flags & END_SAMPLED))
		send_request(strand);
#endif
	if (send && verdict == SLOW) {
		if (ctx)
			record_callers(ctx, strand, end.time);
		if (!(call->flags & CALL_INNER))
			send_arguments(strand, index);
	}
	if ((!send || !send_ending(strand, call, end, verdict)) && verdict != FAST &&
	    !(trigger->reports_hangs && is_counted(strand, call))) {
		if (end.flags & END_UNCONFIRMED)
			lose(LOST_UNCONFIRMED);
		else if (verdict == SLOW)
			lock_xadd(&statistics->queue_full, 1);
		else
			lock_xadd(&statistics->rate_limited, 1);
	}
	call->start = 0;
}

/* The call is over, but nothing saw it end. It counts as slow only if it was seen to be. */
static struct end unseen_end(struct call_state *call, u16 outcome)
{
	struct end end = {.time = call->last_seen, .outcome = outcome, .flags = END_ESTIMATED};

	if (call->flags & CALL_LEFT) {
		end.flags = call->flags & CALL_END_HIDDEN ? END_UNCONFIRMED : 0;
		end.outcome = UNWOUND;
	} else if (call->flags & CALL_END_HIDDEN) {
		end.flags |= END_UNCONFIRMED;
		end.outcome = outcome == UNWOUND ? RETURNED : outcome;
	} else {
		lose(LOST_END);
	}
	return end;
}

static bool frame_intact(struct call_state *call, u64 base)
{
	u64 word;

	/* An unreadable word proves nothing, and another tracer's uretprobe swaps the address. */
	return bpf_probe_read_user(&word, sizeof(word), (void *)(base + call->position)) ||
	       word == call->return_address || (word && word % PAGE_SIZE == 0 && word == uprobe_page());
}

/* A thread's state lasts as long as it does. Coroutines are too many for that. */
static void retire_coroutine(struct strand *strand)
{
	struct strand_key key = strand->key;

	if (key.coroutine && !in_any_call(strand)) {
		release_slot(strand->wait.slot);
		strands.delete(&key);
	}
}
