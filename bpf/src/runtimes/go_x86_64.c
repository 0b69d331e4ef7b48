/* Go on x86-64. */

/* Go's register ABI, and the parts of runtime.g that its own assembly fixes. */
#define GO_CURRENT(regs) ((regs)->r14)
#define GO_ARGUMENT_0(regs) ((regs)->ax)
#define GO_ARGUMENT_2(regs) ((regs)->cx)
#define G_STACK_LOW 0
#define G_STACK_HIGH 8
#define G_SCHED 56
#define GOBUF_SP 0
#define GOBUF_PC 8
#define GOBUF_G 16
#define GOBUF_BP 40 /* up to Go 1.24 this word is 0, and the next one holds it */

static u64 current_coroutine(struct pt_regs *regs)
{
	return GO_CURRENT(regs);
}

static void read_parked_regs(struct pt_regs *regs, u64 goroutine)
{
	u64 saved = goroutine + G_SCHED;

	__builtin_memset(regs, 0, sizeof(*regs));
	regs->orig_ax = -1;
	regs->sp = user_word(saved + GOBUF_SP);
	regs->ip = user_word(saved + GOBUF_PC);
	regs->bp = user_word(saved + GOBUF_BP) ?: user_word(saved + GOBUF_BP + 8);
}
