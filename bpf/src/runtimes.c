/*
 * All that the other files ask of a runtime that has coroutines. The files in runtimes/ define
 * these hooks, and their own probes tell coroutines.c what the runtime's scheduler does.
 * A coroutine is known by an address, which is never 0.
 */

/* It ends a copy that holds both stacks. The decoder reads it. */
struct second_stack {
	u64 offset; /* in the copy */
	u64 sp;
	u64 ip; /* where the coroutine left its stack; 0 when the second stack is the thread's own */
	u64 mark;
};
#define SECOND_STACK_MARK 0x326b63617473a7f1ULL

struct stacks {
	u64 top, second_top; /* how far to copy each */
	struct second_stack second;
	u64 needs_frame_pointers; /* nothing else leads back to the coroutine's stack */
};

/* At a probe with SITE_COROUTINE. */
static u64 current_coroutine(struct pt_regs *regs);

/* The one that the current thread runs, or works for, in any program; else 0. */
static u64 running_coroutine(struct pt_regs *regs);

/* Its stack may move, but each frame keeps its distance from this address. */
static u64 coroutine_stack_base(u64 coroutine);

/* The registers with which a parked coroutine will go on. */
static void read_parked_regs(struct pt_regs *regs, u64 coroutine);

/* The descriptor for which a parked coroutine waits, or -1. */
static u32 parked_descriptor(struct pt_regs *parked);

/* For OPERAND_REPLY, as a call ends. `buffer` comes with two registers. Returns its length. */
static s64 read_reply(struct operand_fetch *operand, u8 *buffer);

/* What to copy of the current thread's stacks, up to `top`. `coroutine` may be 0. */
static void find_stacks(struct stacks *stacks, struct pt_regs *regs, u64 coroutine, u64 top);
