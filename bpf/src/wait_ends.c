/* Adding a wait that is over to its strand's totals and records. */

#define LONG_PARKING 20000000 /* shorter ones are too many for the ring of followed calls */

/* Since the task last got the CPU, as of the scheduler's last look at it. */
static u64 time_on_cpu(u64 task)
{
	u64 entity = task + OFFSET_task_struct_se;

	return kernel_word(entity + OFFSET_sched_entity_sum_exec_runtime) -
	       kernel_word(entity + OFFSET_sched_entity_prev_sum_exec_runtime);
}

static void clear_wait(struct wait_state *wait)
{
	release_slot(wait->slot);
	unlist_wait(wait);
	wait->start = wait->woken = wait->resumed = wait->slot = wait->parked = wait->estimated = 0;
	wait->waker = wait->ran_instead = (struct task){0};
}

/*
 * It gets a record if, with the unrecorded waits before it, it is as long as `shortest`. `task` is
 * the one that is about to run it again, or 0 if that is long past.
 */
static void close_wait(void *ctx, struct strand *strand, u64 now, u64 shortest, bool followed,
		       u64 task)
{
	struct wait_state *wait = &strand->wait;
	u64 woken = wait->start, length = now - wait->start;
	struct stack_record *record = slot_record(wait->slot);

	if (wait->blocked)
		woken = wait->woken ? smaller(larger(wait->woken, wait->start), now) : now;
	wait->woken = woken;
	strand->totals.blocked += woken - wait->start;
	strand->totals.runnable += now - woken;
	length += wait->earlier_blocked + wait->earlier_runnable;
	if (record && length >= shortest) {
		record->header.kind = RECORD_WAIT;
		wait->throttled = task && was_throttled(wait, task, now);
		if (task && wait->blocked)
			resolve_target(&record->header.target, wait, task);
		record->header.wait = *wait;
		submit(ctx, record, strand, now, followed);
		wait->earlier_blocked = wait->earlier_runnable = 0;
	} else {
		wait->earlier_blocked += woken - wait->start;
		wait->earlier_runnable += now - woken;
	}
	clear_wait(wait);
}

/*
 * For the current thread. Now and then the kernel runs no program when a thread gets the CPU back,
 * and the wait would seem never to have happened. A coroutine's scheduler may have no probe.
 */
static void close_missed_wait(void *ctx, struct strand *strand, u64 now)
{
	struct wait_state *wait = &strand->wait;
	u64 start = wait->start, task = bpf_get_current_task(), end;

	if (!start || start >= now)
		return;
	if (!strand->key.coroutine) {
		end = now - smaller(time_on_cpu(task), now - start);
	} else if (wait->parked && lock_wait(strand)) {
		end = wait->resumed ? smaller(wait->resumed, now) : now;
		wait->estimated = true;
		strand->tid = visible_id(task);
	} else {
		return;
	}
	if (wait->start == start)
		close_wait(ctx, strand, end, 0, !wait->parked || end - start > LONG_PARKING, 0);
	unlock_wait(strand);
}
