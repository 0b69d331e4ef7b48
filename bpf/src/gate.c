/* The gate: whether a strand is to be recorded now, and whether Python should follow it. */

#define PF_EXITING 4
#define SHORTEST_INTERVAL 20000
#define ALWAYS_INTERVAL 100000
#define LONG_TURN 20000000
#define WAITS_PER_THRESHOLD 64

/* Python has no use for a call that will be dropped, unless only it can see the end. */
static bool worth_following(struct call_state *call, struct trigger_config *trigger, u64 now)
{
	return call->flags & CALL_END_HIDDEN || trigger->reports_hangs ||
	       (has_quota(call->trigger, trigger, now, false) && has_room(call->trigger, false));
}

static void follow(struct strand *strand, struct call_state *call)
{
	struct nearing_event event = {.kind = EVENT_NEARING, .key = strand->key};

	call->flags |= CALL_FOLLOWED;
	if (events.ringbuf_output(&event, sizeof(event), 0)) {
		call->flags &= ~CALL_FOLLOWED;
		lose(LOST_EVENT);
	}
}

/* Ends the calls that turn out to be over, and returns whether the strand is running this one. */
static bool is_running(struct strand *strand, struct call_state *call, u64 sp, bool in_kernel)
{
	struct attachment_state *attachment = find_attachment(strand->pid, call->trigger);

	if (!attachment || call->start < attachment->since) {
		call->start = 0;
		return false;
	}
	if (!(call->flags & CALL_FRAMED) || strand->key.coroutine)
		return true;
	if (attachment->overdue)
		call->flags |= CALL_END_HIDDEN;
	/* A probe or a breakpoint at the return address is about to fire. */
	if ((s64)sp - 8 == call->position && call->flags & (CALL_TAIL_PROBED | CALL_FOLLOWED) &&
	    user_instruction_pointer() - call->return_address <= 1)
		return false;
	if (frame_intact(call, 0)) {
		if (adjacent(sp, call->position))
			call->flags &= ~CALL_LEFT;
		if ((s64)sp <= call->position || interrupts(sp, call->position))
			return true;
		/* Above its frame, a call that cannot end unseen has only switched to another stack. */
		if (!(call->flags & CALL_END_HIDDEN) || !same_stack(call->position, sp))
			return false;
	}
	if (!in_kernel || !may_be_in_probe()) /* which may be ending it right now */
		finish(NULL, strand, call, unseen_end(call, UNWOUND));
	return false;
}

/* `sp` is 0 for a strand that is not the current thread: then its calls are taken on trust. */
static void scan_calls(struct open_calls *open, struct strand *strand, u64 sp, bool in_kernel, u64 now)
{
	u64 base = stack_base(strand);
	u32 pid = strand->pid;

	*open = (struct open_calls){.interval = -1, .deadline = -1};
	if (always_recorded.lookup(&pid)) {
		open->top = UNFRAMED;
		open->start = now;
		open->interval = ALWAYS_INTERVAL;
	}
	if (strand->serving && find_attachment(pid, strand->serving_for)) {
		open->top = DEEPEST;
		open->start = larger(open->start, strand->serving);
		open->interval = ALWAYS_INTERVAL;
		open->followed = now - strand->serving > LONG_TURN;
	}
	EACH_CALL(call, strand) {
		u32 index = call->trigger;
		struct trigger_config *trigger;
		u64 top = base + call->position + CALLER_BYTES;

		if (!call->start || (sp && !is_running(strand, call, sp, in_kernel)) ||
		    !(trigger = triggers.lookup(&index)))
			continue;
		if (!(call->flags & CALL_LEFT))
			call->last_seen = now;
		if (!(call->flags & CALL_FRAMED) || (!base && sp > top))
			top = UNFRAMED;
		open->top = larger(open->top, top);
		open->start = larger(open->start, call->start);
		open->interval = smaller(open->interval,
					  trigger->threshold % LEARNING / WAITS_PER_THRESHOLD +
						  SHORTEST_INTERVAL);
		if (!(call->flags & CALL_FOLLOWED) && worth_following(call, trigger, now)) {
			if (now >= call->follow_at)
				follow(strand, call);
			else
				open->deadline = smaller(open->deadline, call->follow_at);
		}
		open->followed |= call->flags & CALL_FOLLOWED;
	}
}

/* The strand that the current thread is running, if it may need recording. */
static struct strand *current_strand(void)
{
	struct strand *thread = this_thread(false);

	if (!thread) {
		u32 pid = visible_pid();

		/* An exiting thread has had its state freed for good. */
		if (!pid || !always_recorded.lookup(&pid) || is_held(pid) ||
		    kernel_word(bpf_get_current_task() + OFFSET_task_struct_flags) & PF_EXITING ||
		    !(thread = this_thread(true)))
			return NULL;
	}
	return running_on(thread, bpf_get_current_task());
}

static void follow_sleeper(u32 slot)
{
	struct stack_record *record = slot_record(slot);
	struct nearing_event event = {.kind = EVENT_NEARING};
	struct strand *strand;

	if (!record)
		return;
	event.key = record->header.key;
	strand = strands.lookup(&event.key);
	if (!strand || events.ringbuf_output(&event, sizeof(event), 0))
		return;
	/* Its other calls are followed a little early, which spares a second deadline. */
#pragma unroll
	for (int each = 0; each < MAX_NESTED; each++)
		strand->calls[each].flags |= CALL_FOLLOWED;
}

/* A sleeping call gets no ticks, so one timer for the whole node looks out for them. */
int on_deadline_timer(void *ctx __attribute__((unused)))
{
	struct slot_table *table = slot_table();
	u64 now = bpf_ktime_get_ns();

	if (!table)
		return 0;
#pragma unroll
	for (u32 word = 0; word < SLOT_WORDS; word++) {
		if (!table->taken[word])
			continue;
#pragma nounroll
		for (u32 index = word * 64; index < word * 64 + 64; index++) {
			if (table->states[index].deadline - 1 >= now)
				continue;
			table->states[index].deadline = 0;
			follow_sleeper(index + 1);
		}
	}
	return 0;
}
