/*
 * Whether a cgroup's CPU limit kept a task from running. Under cgroup v1 and v2 alike, a timer
 * refills a group's quota once a period, and counts the periods that left some of it throttled.
 */

#define CGROUP_DEPTH 6
#define HAS_CPU_LIMITS (OPTIONAL_cfs_bandwidth_nr_throttled >= 0)

struct throttling {
	u32 periods;  /* in which the task's group, or one above it, was throttled */
	u64 refilled; /* the latest refill among those that have ever been throttled */
};

static struct throttling throttling_of(u64 task)
{
	u64 group = HAS_CPU_LIMITS ? kernel_word(task + OPTIONAL_task_struct_sched_task_group) : 0;
	struct throttling found = {0};

#pragma nounroll
	for (u32 depth = 0; group && depth < CGROUP_DEPTH; depth++) {
		u64 limit = group + OPTIONAL_task_group_cfs_bandwidth;
		u32 periods = kernel_word(limit + OPTIONAL_cfs_bandwidth_nr_throttled);

		if (periods) {
			u64 next = kernel_word(limit + OPTIONAL_cfs_bandwidth_period_timer +
					       OFFSET_hrtimer__softexpires);

			found.periods += periods;
			found.refilled = larger(found.refilled,
						next - kernel_word(limit + OPTIONAL_cfs_bandwidth_period));
		}
		group = kernel_word(group + OPTIONAL_task_group_parent);
	}
	return found;
}

/* Most of the runnable time came before a refill that ended a throttled period. */
static bool was_throttled(struct wait_state *wait, u64 task, u64 now)
{
	struct throttling after = throttling_of(task);

	return after.periods != wait->throttled_periods && after.refilled <= now &&
	       2 * after.refilled > wait->woken + now;
}
