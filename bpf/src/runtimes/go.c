/* The probes in Go's runtime: on its scheduler, and on its recovery from a panic. */

enum { GO_RUNNABLE = 1, GO_RUNNING = 2, GO_WAITING = 4, GO_DEAD = 6 };

/* At runtime.casgstatus(goroutine, old, new), or at a call of it. */
int on_go_status(struct pt_regs *ctx)
{
	u64 now = bpf_ktime_get_ns(), address = GO_ARGUMENT_0(ctx);
	u32 old = GO_ARGUMENT_1(ctx), status = GO_ARGUMENT_2(ctx);
	u64 holder = 0, absence = 0;
	bool blocked = false;
	struct strand *goroutine = this_coroutine(address, false);

	count_hit(visible_pid(), RUNTIME, constant());
	if (old == GO_RUNNABLE && status == GO_RUNNING)
		holder = (absence = end_absence(coroutine_key(address), &blocked)) ? address : 0;
	else if (status == GO_WAITING || (status == GO_RUNNABLE && old != GO_WAITING))
		note_absence(coroutine_key(address), status == GO_WAITING);
	if (status == GO_RUNNING)
		resume_coroutine(ctx, goroutine, now);
	else if (!goroutine)
		return 0;
	else if (status == GO_RUNNABLE && goroutine->wait.start)
		holder = wake_coroutine(goroutine, ctx, now);
	else if (status == GO_RUNNABLE || status == GO_WAITING)
		park_coroutine(goroutine, now, status == GO_WAITING);
	else if (status == GO_DEAD)
		end_coroutine(goroutine, now);
	if (holder)
		record_holder(ctx, holder, absence, blocked);
	return 0;
}

static int end_goroutine(u64 address)
{
	struct strand *goroutine = this_coroutine(address, false);

	count_hit(visible_pid(), RUNTIME, constant());
	if (goroutine)
		end_coroutine(goroutine, bpf_ktime_get_ns());
	return 0;
}

/* Only runtime.Goexit ends a goroutine that is inside a call. It leaves by one of these two. */
int on_go_exit(struct pt_regs *ctx)
{
	return end_goroutine(GO_CURRENT(ctx));
}

int on_go_iterator_exit(struct pt_regs *ctx)
{
	return end_goroutine(GO_ARGUMENT_0(ctx));
}

/* Where runtime.recovery calls gogo(&goroutine.sched), to go on after a recovered panic. */
int on_go_recovery(struct pt_regs *ctx)
{
	u64 saved = user_word(ctx->sp);
	struct strand *goroutine = this_coroutine(user_word(saved + GOBUF_G), false);

	count_hit(visible_pid(), RUNTIME, constant());
	if (goroutine)
		land(goroutine, user_word(saved + GOBUF_SP));
	return 0;
}
