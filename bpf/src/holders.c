/*
 * Sampling the threads that may hold what a long wait is for. Each record stands for the `count`
 * nanoseconds before it, and they have a ring of their own, so that they displace no call's.
 */

#define HOLDER_THINNING 32 /* records of a thread are this share of the wait's age apart */
#define HOLDER_RECORD_GAP 500000 /* on one CPU, on average */
#define HOLDER_BURST (256 * HOLDER_RECORD_GAP)

struct absence {
	u64 since;      /* it left the CPU, or came back */
	u64 unrecorded; /* the length of earlier absences that were too short for a record */
	u64 blocked;
};

struct holder_pace {
	u64 last_tick, unrecorded;
	u64 spent_to;
};

BPF_TABLE("lru_hash", struct strand_key, struct absence, absences, 4096);
BPF_PERCPU_ARRAY(holder_paces, struct holder_pace, 1);

static struct holder_pace *holder_pace(void)
{
	u32 first = 0;

	return holder_paces.lookup(&first);
}

static bool may_record_holder(struct family *family, u64 length, u64 now)
{
	struct holder_pace *pace = holder_pace();
	u64 age = long_for(family, now);

	if (!pace || age == FORGOTTEN || length < larger(LONG_WAIT, age / HOLDER_THINNING) ||
	    pace->spent_to > now + HOLDER_BURST)
		return false;
	pace->spent_to = larger(pace->spent_to, now) + HOLDER_RECORD_GAP;
	return true;
}

/* `key` is a thread or a coroutine of the current process, and stops running. */
static void note_absence(struct strand_key key, bool blocked)
{
	struct absence absence = {.blocked = blocked}, *earlier;

	if (!waiting_family())
		return;
	absence.since = bpf_ktime_get_ns();
	if ((earlier = absences.lookup(&key))) {
		earlier->since = absence.since;
		earlier->blocked = blocked;
	} else {
		absences.update(&key, &absence);
	}
}

/*
 * It runs again, with the stack that it had all along. Returns the time for which a record of that
 * stack would stand, or 0 for no record. If it left before any wait was listed, that time reaches
 * back past the start of them all.
 */
static u64 end_absence(struct strand_key key, bool *blocked)
{
	struct family *family = waiting_family();
	struct absence fresh = {.blocked = true}, *absence;
	u64 now, length;

	if (!family || !(absence = absences.lookup_or_try_init(&key, &fresh)))
		return 0;
	now = bpf_ktime_get_ns();
	length = now - absence->since + absence->unrecorded;
	*blocked = absence->blocked;
	absence->since = now;
	absence->blocked = true;
	absence->unrecorded = 0;
	if (may_record_holder(family, length, now))
		return length;
	absence->unrecorded = length < FORGOTTEN / 1024 ? length : 0;
	return 0;
}

/* At a tick of this period. Returns the time for which a record would stand, or 0 for none. */
static u64 holder_tick(u64 period)
{
	struct family *family = waiting_family();
	struct holder_pace *pace;
	u64 now, length;

	if (!family || !(pace = holder_pace()))
		return 0;
	now = bpf_ktime_get_ns();
	length = pace->unrecorded + smaller(period, now - pace->last_tick);
	pace->last_tick = now;
	pace->unrecorded = long_for(family, now) == FORGOTTEN ? 0 : length;
	if (!may_record_holder(family, length, now))
		return 0;
	pace->unrecorded = 0;
	return length;
}

static struct strand_key this_thread_key(void)
{
	return (struct strand_key){.id = (u32)bpf_get_current_pid_tgid()};
}

static struct strand_key coroutine_key(u64 coroutine)
{
	return (struct strand_key){.coroutine = coroutine, .id = bpf_get_current_pid_tgid() >> 32};
}

/* The registers are in the record already. `coroutine` is 0 for a plain thread. */
static void fill_holder_record(struct stack_record *record, u64 coroutine, u64 length, bool blocked)
{
	record->header.key = coroutine ? coroutine_key(coroutine) : this_thread_key();
	record->header.time = bpf_ktime_get_ns();
	record->header.pid = visible_pid();
	record->header.tid = visible_id(bpf_get_current_task());
	record->header.kind = blocked ? RECORD_WAIT : RECORD_TICK;
	record->header.count = length;
	record->header.followed = RING_HOLDERS_ONLY;
	copy_stack_of(record, coroutine, UNFRAMED);
}

/* Of the current thread, wherever it is. */
static void fill_thread_record(struct stack_record *record, u64 length, bool blocked)
{
	read_user_regs(&record->header.regs);
	forget_target(&record->header.target);
	fill_holder_record(record, running_coroutine(&record->header.regs), length, blocked);
}

/* The last act of a tick that gave no call a record. */
static void sample_holder(void *ctx, u64 length)
{
	u32 cpu = bpf_get_smp_processor_id();
	struct stack_record *record = length ? scratch.lookup(&cpu) : NULL;
	struct interpreter_entry *interpreter;

	if (!record)
		return;
	fill_thread_record(record, length, false);
	if ((interpreter = interpreter_of(record)))
		tick_walkers.call(ctx, interpreter->walker);
	send(ctx, record, RING_HOLDERS_ONLY);
}

/* The wait of `task` that the current thread is ending, if it is long and they are one family. */
static struct wait_state *long_wait_of(u64 task)
{
	struct strand *strand = task_thread(task);

	if (!strand || !(strand = running_on(strand, task))->wait.listed)
		return NULL;
	if (bpf_ktime_get_ns() < strand->wait.long_at ||
	    family_of(task) != family_of(bpf_get_current_task()) || !is_watched())
		return NULL;
	return &strand->wait;
}

/*
 * With the constant HOLDER_WAKING, on sched_waking. With HOLDER_RESUMING, on a tracepoint that a
 * thread passes in its own address space once it has the CPU again.
 */
int on_holder(u64 *ctx)
{
	struct wait_state *wait = NULL;
	struct interpreter_entry *interpreter;
	struct stack_record *record;
	bool blocked = false;
	u32 slot, *pending;
	u64 length = 0;

	if (constant() == HOLDER_WAKING) {
		if (!(wait = long_wait_of(ctx[0])) || in_interrupt(ctx))
			return 0;
	} else if (!(length = end_absence(this_thread_key(), &blocked))) {
		return 0;
	}
	if (!(pending = holder_slot()) || !(record = slot_record(slot = claim_slot())))
		return 0;
	fill_thread_record(record, length, blocked);
	if (!in_syscall(&record->header.regs) && syscall_form(&record->header.regs) != FORM_FAULT)
		record->header.kind = RECORD_TICK; /* it was only preempted */
	if (wait) {
		wait->waker_key = record->header.key;
		wait->waker_pid = record->header.pid;
	}
	*pending = slot;
	if ((interpreter = interpreter_of(record)))
		wait_walkers.call(ctx, interpreter->walker);
	send_holder_slot(ctx, record);
	return 0;
}
