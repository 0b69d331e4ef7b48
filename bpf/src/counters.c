/* With more events than registers the kernel gives them turns, and each misses the rest of the time. */

#define SHARING_WINDOW 100000000 /* nanoseconds: a few dozen turns */
#define SCALE_BITS 10
#define MOST_SCALE (1024 << SCALE_BITS)

struct event_times {
	u64 enabled, running;
};

/* Of one event on one CPU. The scale is that of the time since `older`. */
struct sharing {
	struct event_times older, newer;
	u64 fraction; /* of an event, left over from the last sample */
};

BPF_PERCPU_ARRAY(counter_sharing, struct sharing, MAX_EVENTS);
BPF_ARRAY(counters_shared_at, u64, MAX_EVENTS);

#if EXTRA_EVENTS
/* How many events a sample stands for, with those that went by during the others' turns. */
static u64 scaled_period(void *ctx, u32 index, u64 period)
{
	struct sharing *sharing = counter_sharing.lookup(&index);
	u64 *shared_at = counters_shared_at.lookup(&index), enabled, running, scaled;
	struct bpf_perf_event_value now;

	if (!sharing || !shared_at || bpf_perf_prog_read_value(ctx, &now, sizeof(now)))
		return period;
	if (now.enabled < sharing->newer.enabled || now.running < sharing->newer.running)
		*sharing = (struct sharing){0}; /* it has been opened anew */
	if (now.enabled - sharing->newer.enabled > SHARING_WINDOW) {
		sharing->older = sharing->newer;
		sharing->newer = (struct event_times){now.enabled, now.running};
	}
	enabled = now.enabled - sharing->older.enabled;
	running = now.running - sharing->older.running;
	if (!running || enabled <= running + running / 128)
		return period;
	*shared_at = bpf_ktime_get_ns();
	scaled = period * smaller((enabled << SCALE_BITS) / running, MOST_SCALE) + sharing->fraction;
	sharing->fraction = scaled % (1 << SCALE_BITS);
	return scaled >> SCALE_BITS;
}
#endif
