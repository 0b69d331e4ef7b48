/*
 * A record's second section: the frames of an interpreter, which its own program adds.
 *
 * A tick or a wait of a recognised process ends in a tail call to that program, so the verifier
 * sees it only once such a process is watched. It is loaded twice, with the constant SECTION_TICK
 * or SECTION_WAIT, and has this form:
 *
 *	record = section_record();  fill section_of(record);  return end_section(ctx, record, bytes);
 */

BPF_HASH(interpreters, u32, struct interpreter_entry, MAX_INTERPRETERS);
BPF_PROG_ARRAY(tick_walkers, MAX_WALKERS);
BPF_PROG_ARRAY(wait_walkers, MAX_WALKERS);
/* Arrays take no lock, which an NMI could find held. */
BPF_ARRAY(notes, struct note_set, NOTE_SETS);

/* The slot of the record that holders.c is making on this CPU, with preemption off; else 0. */
BPF_PERCPU_ARRAY(holder_slots, u32, 1);

static u32 *holder_slot(void)
{
	u32 first = 0;

	return holder_slots.lookup(&first);
}

static void send_holder_slot(void *ctx, struct stack_record *record)
{
	u32 *slot = holder_slot();

	if (!slot || !*slot)
		return;
	send(ctx, record, RING_HOLDERS_ONLY);
	release_slot(*slot);
	*slot = 0;
}

static struct interpreter_entry *interpreter_of(struct stack_record *record)
{
	u32 pid = record->header.pid;

	return interpreters.lookup(&pid);
}

static bool is_interpreted(struct strand *strand)
{
	u32 pid = strand->pid;

	return interpreters.lookup(&pid);
}

/* Takes the place of `submit` in a program on a perf event, for the record in `scratch`. */
static void submit_sample(void *ctx, struct stack_record *record, struct strand *strand, u64 now,
			  u32 rings)
{
	struct interpreter_entry *interpreter;

	stamp(record, strand, now);
	record->header.followed = rings;
	if ((interpreter = interpreter_of(record)))
		tick_walkers.call(ctx, interpreter->walker);
	send(ctx, record, rings);
}

/* The last act of the program that has put the current thread's stack in its wait's slot. */
static void add_wait_section(void *ctx, struct stack_record *record, struct strand *strand)
{
	struct interpreter_entry *interpreter;

	record->header.pid = strand->pid;
	if ((interpreter = interpreter_of(record)))
		wait_walkers.call(ctx, interpreter->walker);
}

/* Its registers and its native stack are in place. */
static __attribute__((unused)) struct stack_record *section_record(void)
{
	u32 cpu = bpf_get_smp_processor_id(), *slot;
	struct strand *thread;

	if (constant() == SECTION_TICK)
		return scratch.lookup(&cpu);
	if ((slot = holder_slot()) && *slot)
		return slot_record(*slot);
	thread = this_thread(false);
	return thread ? slot_record(thread->wait.slot) : NULL;
}

/* SECTION_BYTES to write in, at a fixed place beyond the longest stack. */
static void *section_of(struct stack_record *record)
{
	return user_data(record) + STACK_BYTES;
}

/* Moves the section to just after the stack. A tick is lost unless its program ends with this. */
static __attribute__((unused)) int end_section(void *ctx, struct stack_record *record, u64 bytes)
{
	u64 at = record->header.data_bytes;

	OPAQUE(at);
	OPAQUE(bytes);
	if (at <= STACK_BYTES && bytes <= SECTION_BYTES) {
		record->header.section_bytes = bytes;
		if (at < STACK_BYTES)
			bpf_probe_read_kernel(user_data(record) + at, bytes, section_of(record));
	}
	if (constant() == SECTION_TICK)
		send(ctx, record, record->header.followed);
	else
		send_holder_slot(ctx, record);
	return 0;
}

/*
 * A note keeps what a section only refers to, such as a name, for after the process has freed it.
 * Returns NULL if there is one under `key`; else the longest unused, for the caller to fill.
 * Two CPUs may fill one at once, so the key should be a hash by which the reader can tell.
 */
static __attribute__((unused)) struct note *new_note(u32 pid, u64 key, u64 now)
{
	u32 index = key % NOTE_SETS;
	struct note_set *set = notes.lookup(&index);
	u64 oldest = 0, time = -1;

	if (!set)
		return NULL;
#pragma unroll
	for (int way = 0; way < NOTE_WAYS; way++)
		if (set->keys[way] == key) {
			set->used[way] = now;
			return NULL;
		}
	/* The way rides in the time's low bits. */
#pragma unroll
	for (u64 way = 0; way < NOTE_WAYS; way++)
		time = smaller(time, set->used[way] / NOTE_WAYS * NOTE_WAYS + way);
	OPAQUE(time);
	oldest = time % NOTE_WAYS;
	set->keys[oldest] = key;
	set->used[oldest] = now;
	set->notes[oldest].pid = pid;
	return &set->notes[oldest];
}
