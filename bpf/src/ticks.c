/* Programs on perf events. Each returns 0, so that the event itself records nothing. */
#include "nmi_x86_64.h"

#define THINNING 512     /* records are at least this share of a call's age apart */
#define TIME_PER_BYTE 48 /* in nanoseconds: a strand writes at most about 20 MB a second */
#define COUNTER_THINNING 256
#define COUNTER_RECORDS 1024 /* up to this many, a change of place always gets a record */

struct perf_context {
	struct pt_regs regs;
	u64 sample_period;
};

static bool has_user_regs(struct perf_context *ctx)
{
	return !interrupted_kernel(&ctx->regs) ||
	       !user_regs_in_flux(ctx->regs.sp, user_regs_address());
}

static struct stack_record *sample(struct perf_context *ctx, struct strand *strand, u64 top, bool lbr)
{
	u32 cpu = bpf_get_smp_processor_id();
	struct stack_record *record = scratch.lookup(&cpu);

	if (!record)
		return NULL;
	read_user_regs(&record->header.regs);
	if (interrupted_kernel(&ctx->regs))
		rewind_trap(&record->header.regs, strand);
	if (lbr)
		copy_branches_or_stack(ctx, record, strand, top);
	else
		copy_stack(record, strand, top);
	copy_kernel_stack(ctx, record);
	return record;
}

/* Returns whether it gave a call a record, which then serves as a holder's too. */
static bool tick_in_call(struct perf_context *ctx, u64 as_holder)
{
	struct strand *strand = current_strand();
	u64 now, pause, period = constant();
	struct stack_record *record;
	struct open_calls open;

	if (!strand)
		return false;
	now = bpf_ktime_get_ns();
	if (!interrupted_kernel(&ctx->regs)) /* where a switch or a probe may be at it already */
		close_missed_wait(ctx, strand, now);
	scan_calls(&open, strand, user_stack_pointer(), interrupted_kernel(&ctx->regs), now);
	if (!open.top || now < strand->next_tick || !(record = sample(ctx, strand, open.top, LBR)))
		return false;
	pause = larger((now - open.start) / THINNING, record->header.data_bytes * TIME_PER_BYTE);
	strand->next_tick = now + pause;
	adopt_thread_context(strand, now);
	record->header.kind = RECORD_TICK;
	record->header.period = (pause / period + 1) * period;
	record->header.count = as_holder;
	submit_sample(ctx, record, strand, now,
		      (open.followed ? RING_FOLLOWED : 0) | (as_holder ? RING_HOLDERS : 0));
	return true;
}

/* The constant is the event's period in nanoseconds. */
int on_tick(struct perf_context *ctx)
{
	if (!has_user_regs(ctx))
		return 0;

	u64 length = holder_tick(constant());
	/* The verifier knows nothing of a copy, so it walks what follows once, whatever came before. */
	u64 as_holder = kernel_word((u64)&length);

	if (!tick_in_call(ctx, as_holder))
		sample_holder(ctx, as_holder);
	return 0;
}

#if EXTRA_EVENTS
/*
 * The constant is the counter's index. The count is exact unless it is scaled. A record stands for
 * the events from its own to the next record's, so a run of events in one place needs few records.
 */
int on_counter(struct perf_context *ctx)
{
	struct strand *strand = current_strand();
	u64 index = constant(), now, before, place, sp, period;
	struct counter_state *counter;
	struct stack_record *record;
	struct open_calls open;

	if (index >= MAX_EVENTS)
		return 0;
	period = scaled_period(ctx, index, ctx->sample_period); /* any thread's sample shows sharing */
	if (!strand)
		return 0;
	now = bpf_ktime_get_ns();
	sp = has_user_regs(ctx) ? user_stack_pointer() : 0;
	scan_calls(&open, strand, sp, interrupted_kernel(&ctx->regs), now);
	if (!open.top)
		return 0;
	counter = &strand->counters[index];
	before = strand->totals.counts[index];
	strand->totals.counts[index] = before + period;
	counter->samples++;
	if (!sp) /* the events are counted, and go to the record before */
		return 0;
	place = user_instruction_pointer() ^ sp << 16;
	if (counter->samples < counter->next &&
	    (place == counter->place || counter->records >= COUNTER_RECORDS))
		return 0;
	if (!(record = sample(ctx, strand, open.top, false)))
		return 0;
	/* Outside a call nothing resets these, so the thinning has a ceiling. */
	counter->next = counter->samples + 1 + smaller(counter->samples / COUNTER_THINNING, 4096);
	counter->records++;
	counter->place = place;
	record->header.kind = RECORD_COUNTER + index;
	record->header.period = period;
	record->header.count = before;
	submit_sample(ctx, record, strand, now, open.followed ? RING_FOLLOWED : 0);
	return 0;
}
#endif
