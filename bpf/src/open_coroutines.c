/*
 * The coroutines of a process that are inside calls, for when its scheduler has no probe.
 * sampled_coroutines.c then looks at each from any CPU, so a parked one's wait has a lock.
 */

/* Python adds the keys, which are PIDs. A process is in the second while it is sampled. */
BPF_HASH(open_coroutines, u32, struct open_coroutines, MAX_SCHEDULERS);
BPF_HASH(sampled_schedulers, u32, struct coroutine_layout, MAX_SCHEDULERS);

#define STATE_SHIFT 48 /* a place holds an address, and above it the state in which it was seen */

/* Nobody waits for it: the holder may be what an interrupt has stopped. */
static bool lock_wait(struct strand *coroutine)
{
	return !__sync_val_compare_and_swap(&coroutine->wait_lock, 0, 1);
}

static void unlock_wait(struct strand *coroutine)
{
	asm volatile("" ::: "memory");
	coroutine->wait_lock = 0;
}

/* It tries one place in each group, so the first groups fill and the others need no look. */
static void list_coroutine(struct strand *coroutine)
{
	u32 pid = coroutine->pid;
	struct open_coroutines *open = open_coroutines.lookup(&pid);
	u64 address = coroutine->key.coroutine, hash = address;

	if (!open || coroutine->place)
		return;
#pragma nounroll
	for (u64 group = 0; group < COROUTINE_GROUPS; group++) {
		u64 place = group * GROUP_PLACES + ((hash *= 0x9e3779b97f4a7c15ULL) >> 59);

		if (__sync_val_compare_and_swap(&open->places[place], 0, address))
			continue;
		if (group)
			lock_xadd(&open->counts[group], 1);
		coroutine->place = place + 1;
		return;
	}
	if (sampled_schedulers.lookup(&pid))
		lose(LOST_COROUTINE);
}

static void unlist_coroutine(struct strand *coroutine)
{
	u32 pid = coroutine->pid;
	struct open_coroutines *open = open_coroutines.lookup(&pid);
	u64 place = coroutine->place - 1, group;

	coroutine->place = 0;
	OPAQUE(place);
	if (!open || place >= COROUTINE_GROUPS * GROUP_PLACES)
		return;
	open->places[place] = 0;
	if ((group = place / GROUP_PLACES))
		lock_xadd(&open->counts[group % COROUTINE_GROUPS], -1);
}
