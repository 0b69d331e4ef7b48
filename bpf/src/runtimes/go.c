/* The probes in Go's runtime: on its scheduler, and on its recovery from a panic. */

enum { GO_RUNNABLE = 1, GO_RUNNING = 2, GO_WAITING = 4, GO_DEAD = 6 };

/* runtime.casgstatus(goroutine, old, new) */
int on_go_status(struct pt_regs *ctx)
{
	u64 now = bpf_ktime_get_ns(), address = GO_ARGUMENT_0(ctx);
	u32 status = GO_ARGUMENT_2(ctx);
	struct strand *goroutine = this_coroutine(address, false);

	count_hit(visible_pid(), RUNTIME, constant());
	if (status == GO_RUNNING)
		resume_coroutine(ctx, goroutine, now);
	else if (!goroutine)
		return 0;
	else if (status == GO_RUNNABLE && goroutine->wait.start)
		goroutine->wait.woken = now;
	else if (status == GO_RUNNABLE || status == GO_WAITING)
		park_coroutine(goroutine, now, status == GO_WAITING);
	else if (status == GO_DEAD)
		end_coroutine(goroutine, now);
	return 0;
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
