/* Copying a stack into a record, and a record into a ring. */

#define MAX_FRAMES 127
#define CALLER_BYTES 512 /* copied past the call's own frames */
/* Values for the top of a copy, where no frame marks it. */
#define UNFRAMED ((u64)-2)
#define DEEPEST ((u64)-1)

/* What a record needs to know of the calls that a strand is inside. */
struct open_calls {
	u64 top;      /* copy the stack up to here; 0 when nothing is to be recorded */
	u64 start;    /* of the youngest call */
	u64 interval; /* waits get a record once they add up to this */
	u64 deadline; /* when Python is next due to hear of one of the calls */
	u64 followed;
};

static u8 *user_data(struct stack_record *record)
{
	return record->data + (INCLUDE_KERNEL ? KERNEL_FRAMES * 8 : 0);
}

static void walk_frame_pointers(struct stack_record *record)
{
	u64 *chain = (u64 *)user_data(record), frame[2] = {record->header.regs.bp};

	record->header.data_kind = DATA_CALLCHAIN;
	chain[0] = record->header.regs.ip;
	record->header.data_bytes = 8;
#pragma nounroll
	for (int depth = 1; depth < MAX_FRAMES; depth++) {
		u64 here = frame[0];

		if (bpf_probe_read_user(frame, sizeof(frame), (void *)here) || frame[0] == here)
			return;
		chain[depth] = frame[1];
		record->header.data_bytes = (depth + 1) * 8;
	}
}

/* The part above a stack holds the environment or thread-local data, and no frames. */
static u64 below_stack_end(u64 sp, u64 top)
{
	u64 main_end = kernel_word(current_mm() + OFFSET_mm_struct_start_stack) + 8;
	u64 thread_end = thread_pointer();

	if (sp < main_end && main_end < top)
		return main_end;
	return sp < thread_end && thread_end < top ? thread_end : top;
}

/* Adds the stack from `sp` up to `top`, as far as the record has room. */
static void append_memory(struct stack_record *record, u64 sp, u64 top)
{
	volatile u16 *copied = &record->header.data_bytes;
	u64 readable = *copied, origin = sp - readable;

	top = below_stack_end(sp, smaller(top, origin + STACK_BYTES));
	/* One unreadable page fails a whole read, so go page by page. A page that was never touched,
	 * as in an unused buffer, is unreadable too: it comes as zeros, and callers lie beyond it.
	 */
#pragma nounroll
	for (u32 page = 0; page <= STACK_BYTES / PAGE_SIZE; page++) {
		u64 done = *copied, at = origin + done;
		u64 end = (at | (PAGE_SIZE - 1)) + 1, size = smaller(end, top) - at;

		OPAQUE(size);
		if (done >= STACK_BYTES || size > PAGE_SIZE || !size)
			break;
		/* Older verifiers lose the bounds just checked, but not a mask. */
		OPAQUE(done);
		OPAQUE(size);
		if (!bpf_probe_read_user(user_data(record) + done % STACK_BYTES,
					 (size - 1) % PAGE_SIZE + 1, (void *)at))
			readable = done + size;
		*copied = done + size;
	}
	*copied = readable;
}

static void copy_memory(struct stack_record *record, struct stacks *stacks, bool halved)
{
	u64 sp = record->header.regs.sp, end;

	record->header.data_kind = DATA_MEMORY;
	record->header.data_bytes = 0;
	append_memory(record, sp, smaller(stacks->top, sp + (halved ? STACK_BYTES / 2 : STACK_BYTES)));
	if (!stacks->second.sp)
		return;
	stacks->second.offset = record->header.data_bytes;
	stacks->second.mark = SECOND_STACK_MARK;
	append_memory(record, stacks->second.sp, stacks->second_top);
	end = smaller(record->header.data_bytes, STACK_BYTES - sizeof(stacks->second));
	OPAQUE(end);
	bpf_probe_read_kernel(user_data(record) + end % STACK_BYTES, sizeof(stacks->second),
			      &stacks->second);
	record->header.data_bytes = end + sizeof(stacks->second);
}

/* The registers are in the record already. */
static void copy_stack_of(struct stack_record *record, u64 coroutine, u64 top)
{
	struct stacks stacks;

	record->header.task = record->header.kernel_bytes = record->header.section_bytes = 0;
	if (!FRAME_POINTERS)
		find_stacks(&stacks, &record->header.regs, coroutine, top);
	if (FRAME_POINTERS || stacks.needs_frame_pointers)
		walk_frame_pointers(record);
	else
		copy_memory(record, &stacks, top == UNFRAMED || stacks.second.sp);
}

static void copy_stack(struct stack_record *record, struct strand *strand, u64 top)
{
	copy_stack_of(record, strand->key.coroutine, top);
}

static void copy_kernel_stack(void *ctx, struct stack_record *record)
{
	s64 bytes = INCLUDE_KERNEL ? bpf_get_stack(ctx, record->data, KERNEL_FRAMES * 8, 0) : 0;

	record->header.kernel_bytes = bytes > 0 ? bytes : 0;
}

static void stamp(struct stack_record *record, struct strand *strand, u64 now)
{
	record->header.time = now;
	record->header.key = strand->key;
	record->header.sequence = strand->totals.records++;
	record->header.pid = strand->pid;
	record->header.tid = strand->tid;
	strand->cpus |= 1ULL << bpf_get_smp_processor_id() % 64;
}

static void send(void *ctx, struct stack_record *record, u32 rings)
{
	u64 size = user_data(record) - (u8 *)record + record->header.data_bytes +
		   record->header.section_bytes;

	OPAQUE(size);
	if (size > sizeof(*record))
		return;
	if (rings & (RING_HOLDERS | RING_HOLDERS_ONLY))
		holder_ring.perf_submit(ctx, record, size);
	if (rings & RING_FOLLOWED)
		followed_ring.perf_submit(ctx, record, size);
	else if (!(rings & RING_HOLDERS_ONLY))
		recent_ring.perf_submit(ctx, record, size);
}

static void submit(void *ctx, struct stack_record *record, struct strand *strand, u64 now,
		   bool followed)
{
	stamp(record, strand, now);
	send(ctx, record, followed);
}

/* The one deep stack of a slow call, which shows who made it. */
static void record_callers(void *ctx, struct strand *strand, u64 now)
{
	u32 slot = claim_slot();
	struct stack_record *record = slot_record(slot);
	struct stacks stacks;

	if (record) {
		read_user_regs(&record->header.regs);
		find_stacks(&stacks, &record->header.regs, strand->key.coroutine, DEEPEST);
		/* At a `ret` the frame pointer is the caller's already, and its chain skips a frame. */
		copy_memory(record, &stacks, stacks.second.sp);
		record->header.kernel_bytes = record->header.section_bytes = 0;
		record->header.kind = RECORD_CALLERS;
		submit(ctx, record, strand, now, true);
	}
	release_slot(slot);
}
