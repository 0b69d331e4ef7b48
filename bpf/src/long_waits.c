/*
 * The waits that another thread may end, by family: a process and its forks, which share locks.
 * Nobody knows who holds a lock until it is released. So while one of these waits is long, every
 * watched thread of its family is sampled, and Python later picks out the one that ended it.
 */

#define FAMILIES 64
#define WAITS_PER_FAMILY 8
#define LONG_WAIT 1000000
#define INTERVALS_TO_LONG 4 /* a sixteenth of the threshold */
#define FORGOTTEN (5 * MINUTE)

/* Families may share one. When each of its waits becomes long; 0 marks a free place. */
struct family {
	u64 long_at[WAITS_PER_FAMILY];
};

BPF_ARRAY(long_waits, struct family, FAMILIES);

/* A fork keeps this address, and an exec draws a new one. It is 0 for a kernel thread. */
static u64 family_of(u64 task)
{
	return kernel_word(kernel_word(task + OFFSET_task_struct_mm) + OFFSET_mm_struct_start_stack);
}

static u32 family_index(void)
{
	return (family_of(bpf_get_current_task()) >> 4) % FAMILIES;
}

static u64 *listed_at(u32 listed)
{
	u32 index = (listed - 1) / WAITS_PER_FAMILY;
	struct family *family = long_waits.lookup(&index);
	u64 place = listed - 1;

	OPAQUE(place);
	return family ? &family->long_at[place % WAITS_PER_FAMILY] : NULL;
}

/* For a wait that begins in the current process. If its place is taken, that wait serves for both. */
static void list_wait(struct wait_state *wait, struct open_calls *open)
{
	u32 listed = family_index() * WAITS_PER_FAMILY + wait->slot % WAITS_PER_FAMILY + 1;
	u64 *place = listed_at(listed);

	if (!place || open->start == wait->start) /* it is in no call */
		return;
	wait->long_at = wait->start + larger(LONG_WAIT, open->interval * INTERVALS_TO_LONG);
	wait->listed = listed;
	if (!*place || *place + FORGOTTEN < wait->start)
		*place = wait->long_at;
}

static void unlist_wait(struct wait_state *wait)
{
	u64 *place = wait->listed ? listed_at(wait->listed) : NULL;

	if (place && *place == wait->long_at)
		*place = 0;
	wait->listed = wait->long_at = wait->waker_pid = 0;
}

static bool is_watched(void)
{
	struct attachment_key key = {.pid = visible_pid(), .trigger = RUNTIME};

	return probe_hits.lookup(&key) && !is_held(key.pid);
}

/* The current thread's, if any of its waits is listed and the thread is watched. */
static struct family *waiting_family(void)
{
	u32 index = family_index();
	struct family *family = long_waits.lookup(&index);
	u64 any = 0;

	if (!family)
		return NULL;
#pragma unroll
	for (int i = 0; i < WAITS_PER_FAMILY; i++)
		any |= family->long_at[i];
	return any && is_watched() ? family : NULL;
}

/* For how long the youngest of the long waits has been long; FORGOTTEN if there is none. */
static u64 long_for(struct family *family, u64 now)
{
	volatile u64 least = FORGOTTEN;

#pragma nounroll
	for (int i = 0; i < WAITS_PER_FAMILY; i++) {
		u64 at = family->long_at[i];

		if (at && at + FORGOTTEN < now) /* its process died, and so nothing unlisted it */
			family->long_at[i] = 0;
		else if (at)
			least = smaller(least, now - at);
	}
	return least;
}
