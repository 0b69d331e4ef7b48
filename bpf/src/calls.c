/* The uprobes at a call's start and at each way out of it. Never a uretprobe. */

static struct strand *caller(struct pt_regs *regs, u64 site)
{
	if (site & SITE_COROUTINE)
		return this_coroutine(current_coroutine(regs), false);
	return this_thread(false);
}

/* Whether this hit of the entry is part of `call`, by recursion or by a jump to the start. */
static bool continues(struct call_state *call, s64 position, u64 base, u64 site)
{
	if (site & SITE_JOINS)
		return true;
	if (!(site & SITE_FRAMED) || call->flags & CALL_LEFT)
		return false;
	if (position > call->position &&
	    (site & SITE_COROUTINE || !interrupts(position, call->position)))
		return false;
	if (position == call->position &&
	    (call->flags & CALL_END_HIDDEN || !(site & SITE_LOOPS || call->flags & CALL_TAIL_PROBED)))
		return false;
	return frame_intact(call, base);
}

/* Ends `call`, because its trigger starts another. */
static void supersede(void *ctx, struct strand *strand, struct call_state *call, u64 site)
{
	if (site & SITE_FRAMED || call->flags & CALL_LEFT) {
		finish(NULL, strand, call, unseen_end(call, UNWOUND));
		return;
	}
	lose(LOST_END); /* it missed its --until */
	finish(ctx, strand, call, (struct end){bpf_ktime_get_ns(), RETURNED, END_ESTIMATED});
}

static struct call_state *free_call(struct strand *strand)
{
	for (int i = 0; i < MAX_NESTED; i++)
		if (!strand->calls[i].start)
			return &strand->calls[i];
	lose(LOST_NESTED);
	return NULL;
}

static void forget_earlier_calls(struct strand *strand)
{
	strand->cpus = 0;
	strand->next_tick = 0;
	strand->wait.earlier_blocked = strand->wait.earlier_runnable = 0;
	for (int i = 0; i < EXTRA_EVENTS; i++)
		strand->counters[i] = (struct counter_state){0};
}

/* Returns whether that return address has a probe. If not, Python is told, once. */
static bool ask_for_probe(struct return_key *key, u64 since)
{
	u64 *probed = return_probes.lookup(key);

	if (probed && *probed >= since)
		return *probed == since + 1;
	if (!return_probes.update(key, &since)) {
		struct tail_call_event event = {.kind = EVENT_TAIL_CALL, .place = *key};

		if (events.ringbuf_output(&event, sizeof(event), 0))
			return_probes.delete(key);
	}
	return false;
}

int on_entry(struct pt_regs *ctx)
{
	u64 site = constant(), base, now;
	u32 index = SITE_TRIGGER(site), pid = visible_pid(), inner = 0;
	struct hits *hits = count_hit(pid, index, site);
	struct attachment_state *attachment = find_attachment(pid, index);
	struct trigger_config *trigger = triggers.lookup(&index);
	struct statistics *statistics = trigger_statistics.lookup(&index);
	struct strand *strand;
	struct call_state *call;
	s64 position;

	if (!hits || !attachment || !trigger || !statistics || is_held(pid) ||
	    !(strand = this_thread(true)))
		return 0;
	if (site & SITE_COROUTINE) {
		strand->coroutine = current_coroutine(ctx);
		if (!(strand = this_coroutine(current_coroutine(ctx), true)))
			return 0;
	}
	strand->entry_ip = ctx->ip;
	strand->entry_sp = ctx->sp;
	if (strand->wait.start)
		close_missed_wait(ctx, strand, bpf_ktime_get_ns());
	base = site & SITE_COROUTINE ? stack_base(strand) : 0;
	position = ctx->sp + SITE_FRAME(site) - base;
	call = find_call(strand, index, 0);
	if (call && call->start >= attachment->since && continues(call, position, base, site)) {
		if (!attachment->overdue)
			return 0;
		/* A call that returned unseen can leave its return address lying in a dead frame. */
		inner = CALL_INNER;
		call = find_call(strand, index, inner);
		if (call && continues(call, position, base, site))
			return 0;
	} else {
		lock_xadd(&statistics->calls, 1);
		lock_xadd(&hits->calls, 1);
	}
	if (call && call->start >= attachment->since)
		supersede(ctx, strand, call, site);
	if (!call && !(call = free_call(strand)))
		return 0;
	call->start = 0;
	if (!(site & SITE_SNAPSHOT) && !in_any_call(strand))
		forget_earlier_calls(strand);
	if (SITE_OPERANDS(site) && !inner)
		read_arguments(strand, site, ctx->sp, base);

	call->trigger = index;
	call->position = position;
	call->function = ctx->ip - SITE_DISTANCE(site);
	call->flags = 0;
	call->return_address = 0;
	if (site & SITE_FRAMED) {
		call->flags = CALL_FRAMED | inner | (attachment->overdue ? CALL_END_HIDDEN : 0);
		call->return_address = user_word(base + position);
	}
	if (SITE_DIRECT_CALLS(site) && !attachment->overdue &&
	    !calls_only(call->return_address, call->function + 1 - SITE_DIRECT_CALLS(site))) {
		struct return_key key = {.pid = pid, .trigger = index};

		if (!ask_for_probe(&key, attachment->since))
			call->flags |= CALL_END_HIDDEN;
	}
	call->before = strand->totals;
	read_thread_context(pid, &call->context);
	now = bpf_ktime_get_ns();
	call->last_seen = now;
	call->follow_at = now + trigger->follow_after;
	asm volatile("" ::: "memory"); /* a tick may come at any point, and goes by `start` */
	call->start = now;
	if (site & SITE_SNAPSHOT)
		finish(ctx, strand, call, (struct end){now, SNAPSHOT, 0});
	return 0;
}

/* Whether this hit is of a branch that stays in the function. */
static bool stays(struct pt_regs *regs, u64 site)
{
	return SITE_CONDITION(site) && !meets_condition(regs, SITE_CONDITION(site) - 1);
}

/* At a `ret` or its stand-in, or at the --until probe. */
int on_exit(struct pt_regs *ctx)
{
	u64 site = constant();
	struct end end = {bpf_ktime_get_ns(), RETURNED, 0};
	struct strand *strand = caller(ctx, site);
	struct call_state *call;
	s64 position;

	count_hit(visible_pid(), SITE_TRIGGER(site), site);
	if (!strand || stays(ctx, site) || !(call = find_call(strand, SITE_TRIGGER(site), 0)))
		return 0;
	close_missed_wait(ctx, strand, end.time);
	position = return_slot(ctx, site) - stack_base(strand);
	if (site & SITE_FRAMED && position < call->position)
		return 0;
	if (site & SITE_FRAMED && position > call->position) {
		if (!(site & SITE_COROUTINE) && interrupts(position, call->position))
			return 0;
		finish(NULL, strand, call, unseen_end(call, UNWOUND));
	} else {
		call->flags &= ~CALL_LEFT;
		finish_arguments(strand, call, end.time);
		finish(ctx, strand, call, end);
	}
	retire_coroutine(strand);
	return 0;
}

/* After a tail call, some other function returns. Only the return address can tell when. */
int on_tail_call(struct pt_regs *ctx)
{
	u64 site = constant();
	struct strand *strand = caller(ctx, site);
	struct return_key key = {.pid = visible_pid(), .trigger = SITE_TRIGGER(site)};
	struct attachment_state *attachment = find_attachment(key.pid, key.trigger);
	struct call_state *call;

	count_hit(key.pid, SITE_TRIGGER(site), site);
	if (!strand || !attachment || stays(ctx, site) ||
	    !(call = find_call(strand, SITE_TRIGGER(site), 0)) ||
	    (s64)(return_slot(ctx, site) - stack_base(strand)) != call->position)
		return 0;
	call->flags &= ~CALL_LEFT;
	key.address = call->return_address;
	call->flags |= ask_for_probe(&key, attachment->since) ? CALL_TAIL_PROBED : CALL_END_HIDDEN;
	call->last_seen = bpf_ktime_get_ns();
	return 0;
}

/* At a return address or its stand-in: a uprobe, or a hardware breakpoint on an overdue call. */
int on_return(struct pt_regs *ctx)
{
	u64 site = constant(), now = bpf_ktime_get_ns();
	struct strand *strand = caller(ctx, site);
	struct call_state *call;
	s64 position;
	u16 flags = 0;

	if (!(site & SITE_BREAKPOINT))
		count_hit(visible_pid(), SITE_TRIGGER(site), site);
	if (!strand)
		return 0;
	position = ctx->sp - SITE_FRAME(site) - 8 - stack_base(strand);
	call = find_call(strand, SITE_TRIGGER(site), 0);
	if (site & SITE_BREAKPOINT && (!call || call->position != position))
		call = find_call(strand, SITE_TRIGGER(site), CALL_INNER);
	if (!call || call->position != position ||
	    ctx->ip - SITE_DISTANCE(site) != call->return_address)
		return 0;
	close_missed_wait(ctx, strand, now);
	/* Ours may have returned unseen, and an indirect call put another function in its place. */
	if (call->flags & CALL_INNER ||
	    (call->flags & CALL_END_HIDDEN && !calls_only(call->return_address, call->function)))
		flags = END_UNCONFIRMED;
	if (!(site & SITE_BREAKPOINT) && !flags)
		call->flags &= ~CALL_END_HIDDEN;
	call->flags &= ~CALL_LEFT;
	finish_arguments(strand, call, now);
	finish(ctx, strand, call, (struct end){now, RETURNED, flags});
	retire_coroutine(strand);
	return 0;
}

/* On a thread's exit, and on exec. */
int on_thread_gone(void *ctx __attribute__((unused)))
{
	struct strand *thread = this_thread(false);
	u32 *held = held_pid();
	struct strand_key key;

	if (held && *held == visible_pid())
		*held = 0;
	if (!thread)
		return 0;
	EACH_CALL(call, thread) {
		struct end end = {bpf_ktime_get_ns(), EXITED, 0};

		if (!call->start)
			continue;
		if (call->flags & (CALL_END_HIDDEN | CALL_LEFT))
			end = unseen_end(call, EXITED);
		finish(NULL, thread, call, end);
	}
	key = thread->key;
	release_slot(thread->wait.slot);
	strands.delete(&key);
	return 0;
}
