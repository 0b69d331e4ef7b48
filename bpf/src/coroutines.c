/* A runtime's scheduler moves calls between threads, and parks them without the kernel knowing. */

/* `coroutine` is NULL when the current thread goes on with one that is in no call. */
static void resume_coroutine(void *ctx, struct strand *coroutine, u64 now)
{
	struct strand *thread = this_thread(coroutine != NULL);

	if (!thread)
		return;
	thread->coroutine = coroutine ? coroutine->key.coroutine : 0;
	if (!coroutine)
		return;
	coroutine->tid = thread->tid;
	if (coroutine->wait.start)
		end_wait(ctx, coroutine, now, bpf_get_current_task());
}

/* Returns whether it waits for a descriptor. Its registers are in the record already. */
static bool note_parked_target(struct stack_record *record)
{
	u32 fd = parked_descriptor(&record->header.regs);

	if ((s32)fd >= 0)
		note_descriptor(&record->header.target, fd);
	return (s32)fd >= 0;
}

static void park_coroutine(struct strand *coroutine, u64 now, bool blocked)
{
	struct stack_record *record;
	struct open_calls open;

	scan_calls(&open, coroutine, 0, true, now);
	coroutine->tid = 0;
	coroutine->wait.woken = 0;
	if (!(record = begin_wait(coroutine, &open, now, blocked)))
		return;
	read_parked_regs(&record->header.regs, coroutine->key.coroutine);
	if (blocked && !note_parked_target(record))
		list_wait(&coroutine->wait, &open);
	copy_stack(record, coroutine, open.top);
}

/* The current thread makes it runnable. Returns the waker, if that is to get a record. */
static u64 wake_coroutine(struct strand *coroutine, struct pt_regs *regs, u64 now)
{
	struct wait_state *wait = &coroutine->wait;
	u64 waker = running_coroutine(regs);

	wait->woken = now;
	wait->throttled_periods = throttling_of(bpf_get_current_task()).periods;
	if (!waker)
		wait->waker.tid = WOKEN_BY_SCHEDULER;
	if (!waker || !wait->listed || now < wait->long_at)
		return 0;
	wait->waker_key = coroutine_key(waker);
	wait->waker_pid = coroutine->pid;
	return waker;
}

/* With a `length`, of a parked coroutine that is about to run. Without, of the running one. */
static void record_holder(void *ctx, u64 coroutine, u64 length, bool blocked)
{
	u32 slot = claim_slot();
	struct stack_record *record = slot_record(slot);

	if (!record)
		return;
	forget_target(&record->header.target);
	if (length) {
		read_parked_regs(&record->header.regs, coroutine);
		note_parked_target(record);
	} else {
		read_user_regs(&record->header.regs);
	}
	fill_holder_record(record, coroutine, length, blocked);
	send(ctx, record, RING_HOLDERS_ONLY);
	release_slot(slot);
}

static void end_coroutine(struct strand *coroutine, u64 now)
{
	EACH_CALL(call, coroutine)
		if (call->start)
			finish(NULL, coroutine, call, (struct end){now, EXITED, 0});
	retire_coroutine(coroutine);
}
