/* Time off the CPU. Every wait is timed; the ones that matter also keep their stack. */

struct tracepoint_context {
	u64 arguments[3];
};

/*
 * Nobody knows yet how long the wait will be, so its stack goes into a slot, and from there into
 * a ring only if it turns out to matter. Returns the slot's record for the caller to fill.
 */
static struct stack_record *begin_wait(struct strand *strand, struct open_calls *open, u64 now,
				       bool blocked)
{
	struct stack_record *record;

	strand->wait.start = now;
	strand->wait.blocked = blocked;
	if (!blocked)
		strand->wait.throttled_periods = throttling_of(bpf_get_current_task()).periods;
	if (!strand->wait.slot)
		strand->wait.slot = claim_slot();
	record = slot_record(strand->wait.slot);
	if (record) {
		record->header.key = strand->key;
		forget_target(&record->header.target);
		set_deadline(strand->wait.slot, open->deadline);
	} else if (open->deadline != (u64)-1) {
		/* The deadline timer cannot see this one. */
		EACH_CALL(call, strand)
			if (call->start && !(call->flags & CALL_FOLLOWED))
				follow(strand, call);
	}
	return record;
}

static void end_wait(void *ctx, struct strand *strand, u64 now, u64 task)
{
	struct open_calls open;

	scan_calls(&open, strand, 0, true, now);
	close_wait(ctx, strand, now, larger(open.interval, (now - open.start) / THINNING),
		   open.followed, task);
}

/* sched_switch(preempt, prev, next), still on prev's stack and in its address space. */
int on_switch_out(struct tracepoint_context *ctx)
{
	struct strand *strand = current_strand();
	struct stack_record *record;
	struct open_calls open;
	u32 state;
	u64 now;

	note_absence(this_thread_key(), !(u8)ctx->arguments[0]);
	if (!strand)
		return 0;
	now = bpf_ktime_get_ns();
	close_missed_wait(ctx, strand, now);
	scan_calls(&open, strand, user_stack_pointer(), true, now);
	if (!open.top)
		return 0;
	adopt_thread_context(strand, now);
	state = kernel_word(ctx->arguments[1] + OFFSET_task_struct___state);
	/*
	 * A thread that is preempted on its way into a sleep has set its state, and its timer runs.
	 * It may never be woken, so a wake-up that once found it still running must not count.
	 */
	if ((u8)ctx->arguments[0] && state)
		strand->wait.woken = 0;
	record = begin_wait(strand, &open, now, state);
	if (!strand->wait.blocked)
		describe_task(&strand->wait.ran_instead, ctx->arguments[2]);
	if (!record)
		return 0;
	read_user_regs(&record->header.regs);
	rewind_trap(&record->header.regs, strand);
	if (strand->wait.blocked) {
		note_target(&record->header.target, &record->header.regs);
		if (may_have_holder(&record->header.target, &record->header.regs))
			list_wait(&strand->wait, &open);
	}
	copy_stack(record, strand, open.top);
	copy_kernel_stack(ctx, record);
	add_wait_section(ctx, record, strand);
	return 0;
}

/* The same tracepoint. Two programs take the verifier far less time than one that does both. */
int on_switch_in(struct tracepoint_context *ctx)
{
	u64 now, previous = ctx->arguments[1], next = ctx->arguments[2];
	struct strand *strand = task_thread(next);

	if (!strand || !(strand = running_on(strand, next))->wait.start)
		return 0;
	now = bpf_ktime_get_ns();
	/* Many tasks may have run meanwhile. Name the last if it took most of the time, or none. */
	if ((u32)bpf_get_current_pid_tgid()) {
		if (2 * time_on_cpu(previous) >= now - larger(strand->wait.start, strand->wait.woken))
			describe_task(&strand->wait.ran_instead, previous);
		else
			strand->wait.ran_instead = (struct task){0};
	}
	end_wait(ctx, strand, now, next);
	return 0;
}

/* sched_waking(task) runs on the waker's CPU, at times before the task has left its own. */
int on_waking(struct tracepoint_context *ctx)
{
	u64 task = ctx->arguments[0];
	struct strand *strand = task_thread(task);

	if (!strand)
		return 0;
	strand = running_on(strand, task);
	strand->wait.woken = bpf_ktime_get_ns();
	strand->wait.throttled_periods = throttling_of(task).periods;
	if (in_interrupt(ctx) || !(u32)bpf_get_current_pid_tgid())
		strand->wait.waker = (struct task){.tid = WOKEN_BY_INTERRUPT};
	else
		describe_task(&strand->wait.waker, bpf_get_current_task());
	return 0;
}
