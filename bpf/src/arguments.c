/* Arguments are read at every entry, because by the end of a call they may be gone. */

/* The low bytes of `value`; a negative size extends their sign. */
static u64 narrowed(u64 value, s8 size)
{
	u32 unused = (64 - 8 * (size < 0 ? -size : size)) & 63;

	return size < 0 ? (u64)((s64)(value << unused) >> unused) : value << unused >> unused;
}

static u64 user_register(s8 word)
{
	return word < 0 ? 0 : kernel_word(user_regs_address() + word * 8);
}

static u64 operand_register(struct operand_fetch *operand)
{
	return narrowed(user_register(operand->word), operand->register_size);
}

/* From the value of its register to its own. */
static bool follow_operand(struct operand_fetch *operand, u64 *value)
{
#pragma unroll
	for (int load = 0; load <= MAX_LOADS; load++) {
		*value += operand->offsets[load];
		if (load == MAX_LOADS || load == operand->loads)
			break;
		if (bpf_probe_read_user(value, sizeof(*value), (void *)*value))
			return false;
		*value = narrowed(*value, operand->sizes[load]);
	}
	return true;
}

/* Like bpf_probe_read_user_str, it counts one byte more than the text. */
static s64 read_counted(u8 *buffer, u64 text, u64 length)
{
	u64 size = smaller(length, ARGUMENT_BYTES - 1);

	OPAQUE(size);
	size &= ARGUMENT_BYTES - 1;
	return length >> 40 || bpf_probe_read_user(buffer, size, (void *)text) ? -1 : (s64)size + 1;
}

static s64 read_counted_at(u8 *buffer, u64 address)
{
	u64 pair[2];

	if (bpf_probe_read_user(pair, sizeof(pair), (void *)address))
		return -1;
	return read_counted(buffer, pair[0], pair[1]);
}

/* `buffer` comes with the operand's two registers in it. */
static s64 read_operand(struct operand_fetch *operand, u8 *buffer)
{
	u64 value = ((u64 *)buffer)[0];

	if (!follow_operand(operand, &value))
		return -1;
	if (operand->kind == OPERAND_STRING)
		return (s32)bpf_probe_read_user_str(buffer, ARGUMENT_BYTES, (void *)value);
	if (operand->kind == OPERAND_COUNTED)
		return read_counted(buffer, value, ((u64 *)buffer)[1]);
	if (operand->kind == OPERAND_COUNTED_AT)
		return read_counted_at(buffer, value);
	*(u64 *)buffer = value;
	return sizeof(value);
}

static void save_registers(struct operand_fetch *operand, u8 *buffer)
{
	((u64 *)buffer)[0] = operand_register(operand);
	((u64 *)buffer)[1] = user_register(operand->length_word);
}

static void *argument_table(void)
{
	int first = 0;

	return argument_tables.lookup(&first);
}

static struct arguments *arguments_of(struct strand *strand, u32 trigger)
{
	struct argument_key key = {.strand = strand->key, .trigger = trigger};
	void *table = argument_table();

	return table ? bpf_map_lookup_elem(table, &key) : NULL;
}

static void read_arguments(struct strand *strand, u64 site, u64 sp, u64 base)
{
	u32 index = SITE_OPERANDS(site);
	struct argument_key key = {.strand = strand->key, .trigger = SITE_TRIGGER(site)};
	struct operands *operands = operand_sets.lookup(&index);
	void *table = argument_table();
	struct arguments *arguments;

	if (!operands || !table)
		return;
	if (!(arguments = bpf_map_lookup_elem(table, &key)) && (arguments = zeroed())) {
		bpf_map_update_elem(table, &key, arguments, BPF_NOEXIST);
		arguments = bpf_map_lookup_elem(table, &key);
	}
	if (!arguments)
		return;
	arguments->kind = EVENT_ARGUMENTS;
	arguments->strand = key.strand;
	arguments->trigger = key.trigger;
	arguments->unfinished = 0;
	arguments->sp = sp;
	arguments->stack_base = base;
#pragma nounroll
	for (int i = 0; i < MAX_ARGUMENTS; i++) {
		struct operand_fetch *operand = &operands->each[i];

		arguments->lengths[i] = -1;
		if (operand->kind == OPERAND_NONE)
			continue;
		save_registers(operand, arguments->values[i]);
		if (operand->moment == MOMENT_ENTRY)
			arguments->lengths[i] = read_operand(operand, arguments->values[i]);
		else
			arguments->unfinished = index;
	}
}

/* Where a slow call is seen to end. A result must be in its registers by then. */
static void finish_arguments(struct strand *strand, struct call_state *call, u64 now)
{
	u32 index = call->trigger;
	struct trigger_config *trigger = triggers.lookup(&index);
	struct arguments *arguments;
	struct operands *operands;
	u64 moved;

	if (!trigger || now - call->start <= trigger->threshold || call->flags & CALL_INNER ||
	    !(arguments = arguments_of(strand, index)) || !(index = arguments->unfinished) ||
	    !(operands = operand_sets.lookup(&index)))
		return;
	arguments->unfinished = 0;
	moved = stack_base(strand) - arguments->stack_base;
#pragma nounroll
	for (int i = 0; i < MAX_ARGUMENTS; i++) {
		struct operand_fetch *operand = &operands->each[i];
		u64 *saved = (u64 *)arguments->values[i];

		if (operand->moment == MOMENT_ENTRY)
			continue;
		if (operand->moment == MOMENT_RESULT)
			save_registers(operand, arguments->values[i]);
		else if (*saved >= arguments->sp && *saved < arguments->stack_base)
			*saved += moved; /* it points into a coroutine's stack */
		if (operand->kind != OPERAND_REPLY)
			arguments->lengths[i] = read_operand(operand, arguments->values[i]);
		else if (constant() & SITE_COROUTINE)
			arguments->lengths[i] = read_reply(operand, arguments->values[i]);
	}
}

/* Sent ahead of the call's ending. */
static void send_arguments(struct strand *strand, u32 trigger)
{
	struct arguments *arguments = arguments_of(strand, trigger);

	if (arguments)
		events.ringbuf_output(arguments, sizeof(*arguments), 0);
}
