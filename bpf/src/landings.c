/* Where a longjmp, an exception or a panic lands, and what that means for each call. */

enum passage { STAYS, RESUMES, MAY_LEAVE, LEAVES };

static enum passage passage_of(struct call_state *call, s64 position, bool is_coroutine)
{
	bool framed = call->flags & CALL_FRAMED;
	/* An --until call starts in the probed function's caller, whose frame is a word higher. */
	bool above = position > call->position + (framed ? 0 : 8);

	if (is_coroutine)
		return !above ? STAYS : framed ? LEAVES : MAY_LEAVE;
	if (on_signal_stack(position) != on_signal_stack(call->position)) {
		if (on_signal_stack(position))
			return STAYS;
		return framed ? LEAVES : MAY_LEAVE; /* the handler that made the call is abandoned */
	}
	if (!framed)
		return above && (adjacent(call->position, position) ||
				 within_own_stack(call->position, position))
			       ? MAY_LEAVE
			       : STAYS;
	if (!above)
		return adjacent(position, call->position) ? RESUMES : STAYS;
	return same_stack(call->position, position) ? LEAVES : MAY_LEAVE;
}

/*
 * Control is about to go on at `sp`. A call that may have been left stays open, and ends at this
 * moment unless it shows itself again.
 */
static void land(struct strand *strand, u64 sp)
{
	u64 now = bpf_ktime_get_ns(), base = stack_base(strand);
	s64 position = sp - base;

	EACH_CALL(call, strand) {
		enum passage passage;

		if (!call->start)
			continue;
		passage = passage_of(call, position, strand->key.coroutine);
		if (passage == RESUMES && frame_intact(call, base))
			call->flags &= ~CALL_LEFT;
		if (passage < MAY_LEAVE)
			continue;
		if (call->flags & CALL_END_HIDDEN && call->last_seen == call->start) {
			/* It has most likely returned long ago. */
			if (passage == LEAVES)
				finish(NULL, strand, call, unseen_end(call, UNWOUND));
			continue;
		}
		if (passage == LEAVES) {
			u16 doubt = call->flags & CALL_END_HIDDEN ? END_UNCONFIRMED : 0;

			call->flags &= ~CALL_LEFT;
			finish(NULL, strand, call, (struct end){now, UNWOUND, doubt});
		} else if (!(call->flags & CALL_LEFT) || position > call->landed) {
			/* Only a landing further out can belong to the same unwinding. */
			call->flags |= CALL_LEFT;
			call->landed = position;
			call->last_seen = now;
		}
	}
	retire_coroutine(strand);
}

/* At the last jump of a longjmp, or of the unwinder. */
int on_landing(struct pt_regs *ctx)
{
	struct strand *thread = this_thread(false);

	count_hit(visible_pid(), RUNTIME, constant());
	if (!thread)
		return 0;
	close_missed_wait(ctx, thread, bpf_ktime_get_ns());
	land(thread, ctx->sp + SITE_FRAME(constant()));
	return 0;
}
