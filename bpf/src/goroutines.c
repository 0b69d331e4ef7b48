/* Go's scheduler moves calls between threads, and parks them without the kernel knowing. */

enum { GO_RUNNABLE = 1, GO_RUNNING = 2, GO_WAITING = 4, GO_DEAD = 6 };

static void park(struct strand *goroutine, u64 now, bool blocked)
{
	struct stack_record *record;
	struct open_calls open;

	scan_calls(&open, goroutine, 0, true, now);
	goroutine->tid = 0;
	goroutine->wait.woken = 0;
	if (!(record = begin_wait(goroutine, &open, now, blocked)))
		return;
	read_parked_regs(&record->header.regs, goroutine->key.coroutine);
	copy_stack(record, goroutine, open.top);
}

/* runtime.casgstatus(goroutine, old, new) */
int on_go_status(struct pt_regs *ctx)
{
	u64 now = bpf_ktime_get_ns(), address = GO_ARGUMENT_0(ctx);
	u32 status = GO_ARGUMENT_2(ctx);
	struct strand *goroutine = this_goroutine(address, false), *thread;

	count_hit(visible_pid(), RUNTIME, constant());
	if (status == GO_RUNNING && (thread = this_thread(goroutine != NULL))) {
		thread->coroutine = goroutine ? address : 0;
		if (!goroutine)
			return 0;
		goroutine->tid = thread->tid;
		if (goroutine->wait.start)
			end_wait(ctx, goroutine, now);
	} else if (!goroutine) {
		return 0;
	} else if (status == GO_RUNNABLE && goroutine->wait.start) {
		goroutine->wait.woken = now;
	} else if (status == GO_RUNNABLE || status == GO_WAITING) {
		park(goroutine, now, status == GO_WAITING);
	} else if (status == GO_DEAD) {
		EACH_CALL(call, goroutine)
			if (call->start)
				finish(NULL, goroutine, call, (struct end){now, EXITED, 0});
		retire_goroutine(goroutine);
	}
	return 0;
}

/* Where runtime.recovery calls gogo(&goroutine.sched), to go on after a recovered panic. */
int on_go_recovery(struct pt_regs *ctx)
{
	u64 saved = user_word(ctx->sp);
	struct strand *goroutine = this_goroutine(user_word(saved + GOBUF_G), false);

	count_hit(visible_pid(), RUNTIME, constant());
	if (goroutine)
		land(goroutine, user_word(saved + GOBUF_SP));
	return 0;
}
