/* What is specific to x86-64. The OFFSET_ macros come from the running kernel's BTF. */

#define CALL_OPCODE 0xe8
#define CALL_LENGTH 5
#define LONGEST_INSTRUCTION 15
#define INT3 0xcc
#define SYSCALL_UPROBE 336
#define RESUME_FLAG 0x10000
/* In preempt_count: a soft interrupt being served; hard ones and NMIs, wherever a version has them. */
#define INTERRUPT_COUNTS 0x7fff0100

static u64 user_regs_address(void)
{
	u64 pointer = bpf_task_pt_regs(bpf_get_current_task_btf());

	return kernel_word((u64)&pointer); /* the copy is a plain number to the verifier */
}

static u64 user_stack_pointer(void)
{
	return kernel_word(user_regs_address() + __builtin_offsetof(struct pt_regs, sp));
}

static u64 user_instruction_pointer(void)
{
	return kernel_word(user_regs_address() + __builtin_offsetof(struct pt_regs, ip));
}

static u64 current_mm(void)
{
	return kernel_word(bpf_get_current_task() + OFFSET_task_struct_mm);
}

/* The page in which the kernel steps probed instructions. It starts with the uretprobe stub. */
static u64 uprobe_page(void)
{
	u64 area = kernel_word(current_mm() + OFFSET_mm_struct_uprobes_state);

	return area ? kernel_word(area + OFFSET_xol_area_vaddr) : 0;
}

/* A thread caught in the middle of a probe is shown at the probed instruction, or just after it. */
static void read_user_regs(struct pt_regs *regs)
{
	u64 utask = kernel_word(bpf_get_current_task() + OFFSET_task_struct_utask), stepped;

	bpf_probe_read_kernel(regs, sizeof(*regs), (void *)user_regs_address());
	if (!utask)
		return;
	stepped = regs->ip - kernel_word(utask + OFFSET_uprobe_task_xol_vaddr);
	if (stepped <= LONGEST_INSTRUCTION && stepped != regs->ip)
		regs->ip = kernel_word(utask + OFFSET_uprobe_task_vaddr) + stepped;
}

/*
 * Just after the trap, the instruction pointer is one past the int3. Padding ends on 16 bytes.
 * It is there too once the kernel has emulated a push of one byte, but then the stack has grown.
 */
static void rewind_trap(struct pt_regs *regs, struct strand *strand)
{
	if (regs->ip == strand->entry_ip + 1 && regs->sp == strand->entry_sp - 8)
		return;
	if ((s64)regs->orig_ax < 0 && regs->ip % 16 && (u8)user_word(regs->ip - 1) == INT3)
		regs->ip--;
}

static bool interrupted_kernel(struct pt_regs *regs)
{
	return (s64)regs->ip < 0;
}

/*
 * A probe's program can be interrupted or preempted. It runs on a trap, or on a system call
 * that the kernel puts in the place of a long nop.
 */
static bool may_be_in_probe(void)
{
	s64 number = kernel_word(user_regs_address() + __builtin_offsetof(struct pt_regs, orig_ax));

	return number < 0 || number == SYSCALL_UPROBE;
}

/* glibc and musl put a thread's control block just above its stack. */
static u64 thread_pointer(void)
{
	return kernel_word(bpf_get_current_task() + OFFSET_task_struct_thread +
			   OFFSET_thread_struct_fsbase);
}

/* Whether the kernel was entered from user code by an interrupt, rather than by a fault. */
static bool serves_interrupt(void)
{
#if defined(PREEMPT_COUNT_FROM_RUNQUEUE)
	u64 queue = kernel_word(bpf_get_current_task() + RUNQUEUE_IN_TASK);

	return kernel_word(kernel_word(queue + RUNQUEUE_IN_QUEUE) + PREEMPT_COUNT_FROM_RUNQUEUE) &
	       INTERRUPT_COUNTS;
#else
	/* A fault sets this flag. An interrupt finds it set only now and then. */
	return !(kernel_word(user_regs_address() + __builtin_offsetof(struct pt_regs, flags)) &
		 RESUME_FLAG);
#endif
}

/*
 * An interrupt of kernel code runs on a stack of its own. One of user code leaves no system call
 * number, and nor does a fault. `context` is any address on the stack in use.
 */
static bool in_interrupt(void *context)
{
	u64 here = kernel_word((u64)&context), regs = user_regs_address();

	if (here > regs || here < kernel_word(bpf_get_current_task() + OFFSET_task_struct_stack))
		return true;
	return (s64)kernel_word(regs + __builtin_offsetof(struct pt_regs, orig_ax)) < 0 &&
	       serves_interrupt();
}

/* Whether a branch on `condition`, the low bits of its opcode, would be taken. */
static bool meets_condition(struct pt_regs *regs, u64 condition)
{
	u64 flags = regs->flags, carry = flags, parity = flags >> 2, zero = flags >> 6;
	u64 sign = flags >> 7, overflow = flags >> 11, less = sign ^ overflow;
	u64 met = (overflow & 1) | (carry & 1) << 1 | (zero & 1) << 2 | ((carry | zero) & 1) << 3 |
		  (sign & 1) << 4 | (parity & 1) << 5 | (less & 1) << 6 | ((less | zero) & 1) << 7;

	return (met >> (condition >> 1) ^ condition) & 1;
}

/* Where the return address of the function that is at `site` lies. */
static u64 return_slot(struct pt_regs *regs, u64 site)
{
	u64 sp = regs->sp, bp = regs->bp;

	OPAQUE(sp); /* or the compiler chooses between two pointers into the context */
	OPAQUE(bp);
	return (site & SITE_FROM_FRAME_POINTER ? bp : sp) + SITE_FRAME(site);
}

/* Whether the instruction before `return_address` can call nothing but `function`. */
static bool calls_only(u64 return_address, u64 function)
{
	u64 code = user_word(return_address - CALL_LENGTH);

	return (u8)code == CALL_OPCODE && return_address + (s32)(code >> 8) == function;
}
