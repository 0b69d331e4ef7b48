/* Finding the state of the thread or coroutine that is running. */

/* It counts, because older verifiers cannot tell when one pointer has reached another. */
#define EACH_CALL(call, strand)                                                                    \
	_Pragma("nounroll") for (u64 nth = 0; nth < MAX_NESTED; nth++)                             \
		for (struct call_state *call = &(strand)->calls[nth], *once = call; once; once = NULL)

/* A task's id as the agent sees it; 0 for a task outside the agent's PID namespace. */
static u32 visible_id(u64 task)
{
#ifdef PID_NAMESPACE
	u64 pid = kernel_word(task + OFFSET_task_struct_thread_pid);
	u32 level = kernel_word(pid + OFFSET_pid_level);

	for (u32 up = 0; up < 4 && up < level; up++) {
		u64 upid = pid + OFFSET_pid_numbers + (level - up) * 16;
		u64 namespace = kernel_word(upid + 8) + OFFSET_pid_namespace_ns;

		if ((u32)kernel_word(namespace + OFFSET_ns_common_inum) == PID_NAMESPACE)
			return kernel_word(upid);
	}
	return 0;
#else
	return kernel_word(task + OFFSET_task_struct_pid);
#endif
}

static u32 visible_pid(void)
{
#ifdef PID_NAMESPACE
	return visible_id(kernel_word(bpf_get_current_task() + OFFSET_task_struct_group_leader));
#else
	return bpf_get_current_pid_tgid() >> 32;
#endif
}

static void describe_task(struct task *description, u64 task)
{
	description->tid = visible_id(task);
	bpf_probe_read_kernel(description->name, sizeof(description->name),
			      (void *)(task + OFFSET_task_struct_comm));
}

static struct strand *find_strand(u64 coroutine, u32 id, bool create)
{
	struct strand_key key = {.coroutine = coroutine, .id = id};
	struct strand *strand = strands.lookup(&key);

	if (strand || !create)
		return strand;
	strand = zeroed();
	if (strand)
		strands.insert(&key, strand);
	strand = strands.lookup(&key);
	if (!strand) {
		lose(LOST_STRAND);
		return NULL;
	}
	strand->key = key;
	strand->pid = visible_pid();
	strand->tid = visible_id(bpf_get_current_task());
	return strand;
}

static struct strand *this_thread(bool create)
{
	return find_strand(0, bpf_get_current_pid_tgid(), create);
}

static struct strand *this_coroutine(u64 coroutine, bool create)
{
	return find_strand(coroutine, bpf_get_current_pid_tgid() >> 32, create);
}

static struct strand *task_thread(u64 task)
{
	return find_strand(0, kernel_word(task + OFFSET_task_struct_pid), false);
}

/* The watched coroutine that `thread`, which belongs to `task`, is running; else the thread. */
static struct strand *running_on(struct strand *thread, u64 task)
{
	struct strand *coroutine;

	if (!thread->coroutine)
		return thread;
	coroutine = find_strand(thread->coroutine, kernel_word(task + OFFSET_task_struct_tgid), false);
	return coroutine && coroutine->tid == thread->tid ? coroutine : thread;
}

/* What a call's position is relative to. A coroutine's stack moves when it grows. */
static u64 stack_base(struct strand *strand)
{
	return strand->key.coroutine ? coroutine_stack_base(strand->key.coroutine) : 0;
}

static bool in_any_call(struct strand *strand)
{
	u64 starts = 0;

	for (int i = 0; i < MAX_NESTED; i++)
		starts |= strand->calls[i].start;
	return starts;
}

/* `inner` is CALL_INNER or 0. */
static struct call_state *find_call(struct strand *strand, u32 trigger, u32 inner)
{
	for (int i = 0; i < MAX_NESTED; i++)
		if (strand->calls[i].start && strand->calls[i].trigger == trigger &&
		    (strand->calls[i].flags & CALL_INNER) == inner)
			return &strand->calls[i];
	return NULL;
}

static struct attachment_state *find_attachment(u32 pid, u32 trigger)
{
	struct attachment_key key = {.pid = pid, .trigger = trigger};

	return attachments.lookup(&key);
}

/* Counts a hit toward the overhead budget. */
static struct hits *count_hit(u32 pid, u32 trigger, u64 site)
{
	struct attachment_key key = {.pid = pid, .trigger = trigger};
	struct hits *hits = probe_hits.lookup(&key);

	if (hits && site & SITE_EMULATED)
		lock_xadd(&hits->emulated, 1);
	else if (hits)
		lock_xadd(&hits->stepped, 1);
	return hits;
}
