/* Arguments are read at every entry, because by the end of a call they may be gone. */

/* The low bytes of `value`; a negative size extends their sign. */
static u64 narrowed(u64 value, s8 size)
{
	u32 unused = (64 - 8 * (size < 0 ? -size : size)) & 63;

	return size < 0 ? (u64)((s64)(value << unused) >> unused) : value << unused >> unused;
}

static s64 read_operand(struct operand_fetch *operand, u8 *buffer)
{
	u64 value = 0;

	if (operand->word >= 0)
		value = narrowed(kernel_word(user_regs_address() + operand->word * 8),
				 operand->register_size);
#pragma unroll
	for (int load = 0; load <= MAX_LOADS; load++) {
		value += operand->offsets[load];
		if (load == MAX_LOADS || load == operand->loads)
			break;
		if (bpf_probe_read_user(&value, sizeof(value), (void *)value))
			return -1;
		value = narrowed(value, operand->sizes[load]);
	}
	if (operand->kind == OPERAND_STRING)
		return (s32)bpf_probe_read_user_str(buffer, ARGUMENT_BYTES, (void *)value);
	*(u64 *)buffer = value;
	return sizeof(value);
}

static void read_arguments(struct strand *strand, u64 site)
{
	u32 index = SITE_OPERANDS(site);
	struct argument_key key = {.strand = strand->key, .trigger = SITE_TRIGGER(site)};
	struct operands *operands = operand_sets.lookup(&index);
	struct arguments *arguments = call_arguments.lookup(&key);

	if (!arguments && (arguments = zeroed())) {
		call_arguments.insert(&key, arguments);
		arguments = call_arguments.lookup(&key);
	}
	if (!operands || !arguments)
		return;
	arguments->kind = EVENT_ARGUMENTS;
	arguments->strand = key.strand;
	arguments->trigger = key.trigger;
#pragma nounroll
	for (int i = 0; i < MAX_ARGUMENTS; i++)
		arguments->lengths[i] = operands->each[i].kind == OPERAND_NONE
						? -1
						: read_operand(&operands->each[i], arguments->values[i]);
}

/* Sent ahead of the call's ending. */
static void send_arguments(struct strand *strand, u32 trigger)
{
	struct argument_key key = {.strand = strand->key, .trigger = trigger};
	struct arguments *arguments = call_arguments.lookup(&key);

	if (arguments)
		events.ringbuf_output(arguments, sizeof(*arguments), 0);
}
