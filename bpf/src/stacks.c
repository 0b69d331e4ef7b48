/* A thread may run on several stacks: its own, a signal stack, and those of its fibers. */

#define SMALLEST_STACK 8192
#define MAIN_STACK_GAP (128 << 20) /* the kernel maps nothing this close below the main stack */
#define THREAD_STACK (8 << 20)

static bool on_signal_stack(u64 address)
{
	u64 task = bpf_get_current_task();

	return address - kernel_word(task + OFFSET_task_struct_sas_ss_sp) <
	       kernel_word(task + OFFSET_task_struct_sas_ss_size);
}

/* Whether a handler on the signal stack, now at `sp`, has interrupted the frame at `position`. */
static bool interrupts(u64 sp, u64 position)
{
	return on_signal_stack(sp) && !on_signal_stack(position);
}

/* Too close for the unused part of another stack to lie between them. */
static bool adjacent(u64 lower, u64 upper)
{
	return upper - lower < SMALLEST_STACK / 2;
}

static bool within_own_stack(u64 lower, u64 upper)
{
	u64 ids = bpf_get_current_pid_tgid(), end = thread_pointer(), size = THREAD_STACK;

	if (ids >> 32 == (u32)ids) {
		end = kernel_word(current_mm() + OFFSET_mm_struct_start_stack);
		size = MAIN_STACK_GAP;
	}
	return upper <= end && end - lower < size;
}

/*
 * Whether two addresses are surely on one stack. Nothing records where a fiber's stack lies, and
 * it may even be an array on the thread's own. But its far end is seldom touched, and a page that
 * was never touched cannot be read.
 */
static bool same_stack(u64 lower, u64 upper)
{
	u64 step = (upper - lower) / 4, word;
	s64 failed = 0;

	if (adjacent(lower, upper))
		return true;
	if (!within_own_stack(lower, upper))
		return false;
#pragma unroll
	for (int i = 1; i < 4; i++)
		failed |= bpf_probe_read_user(&word, sizeof(word), (void *)(lower + i * step));
	return !failed;
}
