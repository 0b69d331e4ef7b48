/* How many of the node's system calls have paid for a trigger's tracepoints. */

/* By trigger, or under RUNTIME for the programs that all triggers share. */
BPF_PERCPU_ARRAY(hooked_calls, u64, MAX_TRIGGERS + 1);

/* For a program on sys_enter. */
static void count_hooked_call(u32 index)
{
	u64 *count = hooked_calls.lookup(&index);

	if (count)
		++*count;
}
