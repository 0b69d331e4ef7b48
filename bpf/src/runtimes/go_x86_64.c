/* Go on x86-64. */

/* Go's register ABI, and the parts of runtime.g that its own assembly fixes. */
#define GO_CURRENT(regs) ((regs)->r14)
#define GO_ARGUMENT_0(regs) ((regs)->ax)
#define GO_ARGUMENT_1(regs) ((regs)->bx)
#define GO_ARGUMENT_2(regs) ((regs)->cx)
#define G_STACK_LOW 0
#define G_STACK_HIGH 8
#define G_SCHED 56
#define POLL_DESC_FD 8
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

/*
 * One that waits for the poller is in gopark, below netpollblock, below runtime_pollWait(desc, mode).
 * That function's arguments lie above its return address, where Go's own tracebacks read them.
 */
static u32 parked_descriptor(struct pt_regs *parked)
{
	u64 arguments = user_word(user_word(parked->bp)) + 16, mode = user_word(arguments + 8), fd;

	if (mode != 'r' && mode != 'w')
		return -1;
	if (bpf_probe_read_user(&fd, sizeof(fd), (void *)(user_word(arguments) + POLL_DESC_FD)))
		return -1;
	return fd >> 31 ? -1 : fd;
}
