/* The system calls that mark the turns of an event loop. */

#define POLL_CLOSE 3
#define POLL_RESTART 219 /* restart_syscall */

/* epoll_wait, epoll_pwait, epoll_pwait2 */
static bool is_epoll(u64 number)
{
	return number == 232 || number == 281 || number == 441;
}

/* poll, select, pselect6, ppoll */
static bool is_poll(u64 number)
{
	return number == 7 || number == 23 || number == 270 || number == 271;
}

/* poll with a timeout of 0 */
static bool only_looks(u64 number, u64 regs)
{
	return number == 7 && !(s32)kernel_word(regs + __builtin_offsetof(struct pt_regs, dx));
}

static u64 returning_call(u64 regs)
{
	return kernel_word(regs + __builtin_offsetof(struct pt_regs, orig_ax));
}

static s32 polled_descriptor(u64 regs)
{
	return kernel_word(regs + __builtin_offsetof(struct pt_regs, di));
}
