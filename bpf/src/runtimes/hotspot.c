/*
 * HotSpot's stacks are walked in the decoder, from the copy and from the JVM's memory as it is by
 * then. This stamps each record with what tells whether that memory is still as it was.
 */

/* Link-time addresses, from agent/runtimes/hotspot/library.py. */
struct hotspot_globals {
	u64 compile_id, unloads, operation;
};

struct hotspot_stamp {
	u64 compile_id; /* the last that was given out */
	u64 unloads;    /* how many class loaders have been freed */
	u64 operation;  /* the vtable of what the VM thread is doing, at link time; or 0 */
};

int stamp_hotspot(void *ctx)
{
	struct stack_record *record = section_record();
	struct hotspot_globals *globals;
	struct hotspot_stamp *stamp;
	struct interpreter_entry *jvm;
	u64 operation = 0;
	s64 failed;

	if (!record)
		return 0;
	if (!(jvm = interpreter_of(record)))
		return end_section(ctx, record, 0);
	globals = (void *)jvm->words;
	stamp = section_of(record);
	stamp->compile_id = 0;
	failed = bpf_probe_read_user(&stamp->compile_id, sizeof(u32),
				     (void *)(jvm->bias + globals->compile_id));
	/* A page of counters that was never written cannot be read, and rightly comes as zeros. */
	bpf_probe_read_user(&stamp->unloads, sizeof(u64), (void *)(jvm->bias + globals->unloads));
	bpf_probe_read_user(&operation, sizeof(u64), (void *)(jvm->bias + globals->operation));
	if (operation && !bpf_probe_read_user(&operation, sizeof(u64), (void *)operation))
		stamp->operation = operation - jvm->bias;
	else
		stamp->operation = 0;
	return end_section(ctx, record, failed ? 0 : sizeof(*stamp));
}
