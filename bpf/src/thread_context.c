/* The span that a program publishes as current on a thread: OpenTelemetry's OTEP 4947. */

BPF_HASH(context_sources, u32, struct context_source, 2048);

/* The thread's copy of a module's variables, from its dynamic thread vector; 0 if it has none. */
static u64 module_block(u64 thread, u64 module, u64 entry_bytes)
{
	u64 vector = user_word(thread + 8), block;
	u64 modules = user_word(entry_bytes == 8 ? vector : vector - entry_bytes);

	if (!module || module > modules)
		return 0;
	block = user_word(vector + module * entry_bytes);
	return block == (u64)-1 ? 0 : block;
}

/* Until the loader has filled the slot, this is 0. */
static u64 thread_local_address(struct context_source *source)
{
	u64 thread = thread_pointer(), offset = source->offset, word, block;

	if (source->model == TLS_LOCAL_EXEC)
		return thread + offset;
	word = user_word(source->slot + (source->model == TLS_DESCRIPTOR ? 8 : 0));
	if ((s64)word < 0)
		return thread + word + offset;
	if (source->model == TLS_DESCRIPTOR) {
		offset += user_word(word + 8);
		word = user_word(word);
	}
	block = module_block(thread, word, source->module_bytes);
	return block ? block + offset : 0;
}

/* Only its own thread writes a record, and clears `valid` meanwhile. So a read is never torn. */
static void read_thread_context(u32 pid, struct thread_context *context)
{
	struct context_source *source = context_sources.lookup(&pid);
	u64 address;

	context->valid = 0;
	if (!source || !(address = thread_local_address(source)) || !(address = user_word(address)))
		return;
	bpf_probe_read_user(context, __builtin_offsetof(struct thread_context, samples_late),
			    (void *)address);
	context->valid = context->valid == 1;
	context->samples_late = source->samples_late;
}

static bool is_within_threshold(u32 index, u64 age)
{
	struct trigger_config *trigger = triggers.lookup(&index);

	return trigger && age <= trigger->threshold;
}

/*
 * A request or a loop's turn starts before the program has a span for it. Such a call takes the
 * span that is current as it passes its threshold, or else the nearest to that which is seen.
 */
static void adopt_thread_context(struct strand *strand, u64 now)
{
	struct thread_context context = {0};

	read_thread_context(strand->pid, &context);
	if (!context.valid)
		return;
	if (strand->serving && (!strand->served_context.valid ||
				is_within_threshold(strand->serving_for, now - strand->serving)))
		strand->served_context = context;
	EACH_CALL(call, strand)
		if (call->start && !call->function &&
		    (!call->context.valid || is_within_threshold(call->trigger, now - call->start)))
			bpf_probe_read_kernel(&call->context, sizeof(context), &context);
}
