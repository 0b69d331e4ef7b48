/* Adding a wait that is over to its strand's totals and records. */

/* Since the task last got the CPU, as of the scheduler's last look at it. */
static u64 time_on_cpu(u64 task)
{
	u64 entity = task + OFFSET_task_struct_se;

	return kernel_word(entity + OFFSET_sched_entity_sum_exec_runtime) -
	       kernel_word(entity + OFFSET_sched_entity_prev_sum_exec_runtime);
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
	release_slot(wait->slot);
	unlist_wait(wait);
	wait->start = wait->woken = wait->slot = 0;
	wait->waker = wait->ran_instead = (struct task){0};
}

/*
 * For the current thread. Now and then the kernel runs no program when a thread gets the CPU back,
 * and the wait would seem never to have happened.
 */
static void close_missed_wait(void *ctx, struct strand *strand, u64 now)
{
	u64 start = strand->wait.start;

	if (start && start < now && !strand->key.coroutine)
		close_wait(ctx, strand, now - smaller(time_on_cpu(bpf_get_current_task()), now - start),
			   0, true, 0);
}
