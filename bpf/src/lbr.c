/* The LBR's call stack stands in for a copy of the stack, but only where it is known to be whole. */

#define MAX_BRANCHES 32
#define BRANCH_WORDS 3 /* from, to, flags */
#define BRANCH_BYTES (BRANCH_WORDS * 8)

/* Python takes a process out before it gets a probe on a `call`, or a hardware breakpoint. */
BPF_HASH(lbr_processes, u32, u32, 8192);

static bool lbr_can_be_right(struct stack_record *record, struct strand *strand)
{
	u32 pid = strand->pid;

	/* Stepping a probed instruction ends in a debug exception, which turns the LBR off. */
	if (uprobe_page() || !lbr_processes.lookup(&pid))
		return false;
	/* An interpreter's frames find their places by stack pointers. Coroutines share the LBR. */
	return !is_interpreted(strand) && !strand->key.coroutine &&
	       !running_coroutine(&record->header.regs);
}

static u64 read_branches(void *ctx, u8 *to)
{
	s64 bytes = bpf_read_branch_records(ctx, to, MAX_BRANCHES * BRANCH_BYTES, 0);

	return (s32)bytes > 0 ? bytes : 0;
}

static s64 branch_index(void *ctx)
{
	u64 sample = kernel_word(kernel_word((u64)&ctx) + OFFSET_bpf_perf_event_data_kern_data);

	return kernel_word(kernel_word(sample + OFFSET_perf_sample_data_br_stack) +
			   OFFSET_perf_branch_stack_hw_idx);
}

/* 1 or 0, without a branch, for the verifier would follow both ways in each turn of a loop. */
static u64 is_zero(u64 value)
{
	u64 spread = value | -value;

	OPAQUE(spread);
	return 1 - (spread >> 63);
}

/* Of the call whose frames end at `top`; 0 when no frame marks it. */
static u64 outermost_return_address(struct strand *strand, u64 top)
{
	u64 found = 0;

#pragma unroll
	for (int i = 0; i < MAX_NESTED; i++) {
		struct call_state *call = &strand->calls[i];

		found |= call->return_address * is_zero(call->position + CALLER_BYTES - top) *
			 (1 - is_zero(call->start));
	}
	return found;
}

/*
 * The call's own record is gone after a deep descent, or a switch that wiped the LBR. It is there
 * twice when an exception has left an earlier call's behind.
 */
static bool holds_call_once(u64 *branches, u64 bytes, u64 return_address)
{
	u64 matches = 0;

#pragma nounroll
	for (u64 i = 0; i < MAX_BRANCHES; i++) {
		OPAQUE(bytes); /* or the compiler merges the two bounds, and the verifier sees neither */
		if (i * BRANCH_BYTES >= bytes)
			break;
		matches += is_zero((return_address - branches[i * BRANCH_WORDS] - 1) / 8);
	}
	return return_address && matches == 1;
}

/* A copy keeps the branches after it, for code that has no unwind tables. */
static void copy_branches_or_stack(void *ctx, struct stack_record *record, struct strand *strand,
				   u64 top)
{
	volatile u64 usable = lbr_can_be_right(record, strand);
	u64 bytes = usable ? read_branches(ctx, user_data(record)) : 0, at;

	record->header.branch_index = branch_index(ctx);
	if (holds_call_once((u64 *)user_data(record), bytes, outermost_return_address(strand, top))) {
		record->header.data_kind = DATA_BRANCHES;
		record->header.data_bytes = bytes;
		record->header.task = record->header.section_bytes = 0;
		return;
	}
	/* Kept in the record, so that the verifier walks the copying once. */
	record->header.followed = bytes;
	copy_stack(record, strand, top);
	at = record->header.data_bytes;
	OPAQUE(at);
	if (*(volatile u32 *)&record->header.followed && at <= STACK_BYTES &&
	    record->header.data_kind == DATA_MEMORY) {
		record->header.data_kind = DATA_MEMORY_AND_BRANCHES;
		record->header.section_bytes = read_branches(ctx, user_data(record) + at);
	}
}
