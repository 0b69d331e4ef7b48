/* Finds the traceparent in an http.Header or in gRPC's metadata: maps of slices of strings. */

enum { GO_BUCKET_MAP = 1 /* up to Go 1.23 */, GO_METADATA = 2 };
#define GO_MAX_GROUPS 16 /* of eight entries */
#define GO_MAX_CONTEXTS 32

/* The address of the slice, or 0. Go clears the key of an entry that is not in use. */
static u64 go_traceparent_in(u64 group, bool is_swiss)
{
#pragma nounroll
	for (u64 i = 0; i < 8; i++) {
		u64 key = group + 8 + i * (is_swiss ? 40 : 16), text;

		if (user_word(key + 8) != sizeof("Traceparent") - 1)
			continue;
		text = user_word(key);
		if ((user_word(text) | ('t' - 'T')) == 0x7261706563617274 /* tracepar */ &&
		    user_word(text + 3) == 0x746e657261706563 /* ceparent */)
			return is_swiss ? key + 16 : group + 136 + i * 24;
	}
	return 0;
}

static u64 go_traceparent(u64 map, bool is_swiss)
{
	u64 group, home, end, slice;

	if (!user_word(map)) /* it is empty */
		return 0;
	group = user_word(map + 16);
	if (!is_swiss) {
		end = group + (336ULL << (user_word(map + 8) >> 8 & 31));
	} else if (!user_word(map + 24)) { /* a small map is one group, with no table */
		end = group + 328;
	} else {
		u64 table = user_word(group);

		group = user_word(table + 16);
		end = group + 328 * (user_word(table + 24) + 1);
	}
	home = group;
#pragma nounroll
	for (int i = 0; i < GO_MAX_GROUPS && home && home < end; i++) {
		if ((slice = go_traceparent_in(group, is_swiss)))
			return slice;
		if (is_swiss || !(group = user_word(group + 328) /* its overflow */))
			group = home += is_swiss ? 328 : 336;
	}
	return 0;
}

/* The value for the type of key with this hash. Each kind of context starts with its parent. */
static u64 go_context_value(u64 context, u32 key)
{
#pragma nounroll
	for (int i = 0; i < GO_MAX_CONTEXTS && context; i++) {
		if (go_type_hash(context + 16) == key)
			return user_word(context + 40);
		context = user_word(context + 8);
	}
	return 0;
}

/* Beside on_entry. The site's distance is the kind of map, and its frame the operand to fill. */
int on_go_headers(struct pt_regs *ctx)
{
	u64 site = constant(), slot = SITE_FRAME(site), map, slice;
	u32 index = SITE_OPERANDS(site);
	struct operands *operands = operand_sets.lookup(&index);
	struct strand *goroutine = this_coroutine(current_coroutine(ctx), false);
	struct arguments *arguments = goroutine ? arguments_of(goroutine, SITE_TRIGGER(site)) : NULL;

	OPAQUE(slot);
	if (!operands || !arguments || slot >= MAX_ARGUMENTS)
		return 0;
	map = operand_register(&operands->each[slot]);
	if (!follow_operand(&operands->each[slot], &map))
		return 0;
	if (SITE_DISTANCE(site) & GO_METADATA) {
		u64 key = operands->each[slot].offsets[operands->each[slot].loads % MAX_LOADS];

		map = go_context_value(map - key, key);
		map = kernel_word((u64)&map); /* so that the verifier walks the rest once */
	}
	slice = go_traceparent(map, !(SITE_DISTANCE(site) & GO_BUCKET_MAP));
	/* Of several, W3C Trace Context says to trust none. */
	if (slice && user_word(slice + 8) == 1)
		arguments->lengths[slot] = read_counted_at(arguments->values[slot], user_word(slice));
	return 0;
}
