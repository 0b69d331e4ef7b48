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
		end_wait(ctx, coroutine, now);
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
	copy_stack(record, coroutine, open.top);
}

static void end_coroutine(struct strand *coroutine, u64 now)
{
	EACH_CALL(call, coroutine)
		if (call->start)
			finish(NULL, coroutine, call, (struct end){now, EXITED, 0});
	retire_coroutine(coroutine);
}
