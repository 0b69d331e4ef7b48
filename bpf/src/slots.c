/*
 * A waiting strand's stack lies in a slot of its own, where no other record can displace it.
 * Slots are numbered from 1, so that 0 can stand for none.
 *
 * This runs in sched_switch, so it takes no lock that CPUs share. A CPU keeps the slot that was
 * last released on it for its next wait, and others come from a bitmap. That gives the lowest free
 * one, and a slot gets its memory when it is first taken, so memory follows the number of waits.
 */

#define SPARES 64
#define SLOTS (512 + SPARES)
#define SLOT_WORDS (SLOTS / 64)
#define TRIES_A_WORD 4

/* Each of these has a cache line to itself. */
struct spare_slot {
	u64 slot, padding[7];
};

struct slot_state {
	u64 deadline;  /* when Python is due to hear of its strand, or 0 */
	u64 was_taken; /* from the bitmap, since the last look at whether it is needed */
	u64 padding[6];
};

struct slot_table {
	u64 taken[SLOT_WORDS], padding[7];
	struct spare_slot spares[SPARES];
	struct slot_state states[SLOTS];
};

BPF_HASH(slots, u32, struct stack_record, SLOTS);
BPF_ARRAY(slot_tables, struct slot_table, 1);

static struct slot_table *slot_table(void)
{
	u32 first = 0;

	return slot_tables.lookup(&first);
}

static struct stack_record *slot_record(u32 slot)
{
	return slots.lookup(&slot);
}

static u64 *spare_slot(struct slot_table *table)
{
	return &table->spares[bpf_get_smp_processor_id() % SPARES].slot;
}

static void mark_free(struct slot_table *table, u64 index)
{
	u64 word = index / 64;

	OPAQUE(word);
	if (word < SLOT_WORDS)
		__sync_fetch_and_and(&table->taken[word], ~(1ULL << index % 64));
}

/* Whether the bit was clear. */
static bool take_bit(u64 *word, u64 bit)
{
	return !(__sync_fetch_and_or(word, bit) & bit);
}

/* Its index, or SLOTS. */
static u64 take_lowest_free(struct slot_table *table)
{
	u64 first = SLOTS, found = 1;

#pragma nounroll
	for (u64 attempt = 0; attempt < SLOT_WORDS * TRIES_A_WORD; attempt++) {
		u64 word = attempt / TRIES_A_WORD, taken = *(volatile u64 *)&table->taken[word];
		u64 bit = ~taken & (taken + 1);

		if (bit && take_bit(&table->taken[word], bit)) {
			first = word * 64;
			found = bit;
			break;
		}
	}
	/* The verifier knows nothing of a copy, so it walks what follows once for all rounds. */
	return kernel_word((u64)&first) + __builtin_popcountll(kernel_word((u64)&found) - 1);
}

static u32 claim_slot(void)
{
	struct slot_table *table = slot_table();
	struct stack_record *empty;
	u64 index;
	u32 slot;

	if (!table)
		return 0;
	if ((slot = __sync_lock_test_and_set(spare_slot(table), 0)))
		return slot;
	index = take_lowest_free(table);
	OPAQUE(index);
	if (index < SLOTS) {
		table->states[index].was_taken = true;
		slot = index + 1;
		if (slot_record(slot) || ((empty = zeroed()) && !slots.insert(&slot, empty)))
			return slot;
		mark_free(table, index);
	}
	lose(LOST_SLOT);
	return 0;
}

static void set_deadline(u32 slot, u64 deadline)
{
	struct slot_table *table = slot_table();
	u64 index = slot - 1;

	OPAQUE(index);
	if (table && index < SLOTS)
		table->states[index].deadline = deadline;
}

static void release_slot(u32 slot)
{
	struct slot_table *table;

	if (!slot || !(table = slot_table()))
		return;
	set_deadline(slot, 0);
	if (__sync_val_compare_and_swap(spare_slot(table), 0, slot))
		mark_free(table, slot - 1);
}

/* Python runs these two itself, with a slot as the argument. */
int on_slot_left(u64 *ctx)
{
	release_slot(ctx[0]);
	return 0;
}

/* Gives its memory back, unless it has been in use since the last review. */
int on_slot_review(u64 *ctx)
{
	struct slot_table *table = slot_table();
	u32 slot = ctx[0];
	u64 index = slot - 1;

	OPAQUE(index);
	if (!table || index >= SLOTS)
		return 0;
	if (table->states[index].was_taken) {
		table->states[index].was_taken = false;
	} else if (take_bit(&table->taken[index / 64], 1ULL << index % 64)) {
		slots.delete(&slot);
		mark_free(table, index);
	}
	return 0;
}
