/* Where a system call on x86-64 names what it waits for. */

#define SYSCALL_ARGUMENT_0(regs) ((regs)->di)
#define SYSCALL_ARGUMENT_1(regs) ((regs)->si)
#define SYSCALL_ARGUMENT_2(regs) ((regs)->dx)

enum form { FORM_OTHER, FORM_DESCRIPTOR, FORM_POLL, FORM_SELECT, FORM_EPOLL, FORM_SLEEP, FORM_FAULT };

static bool in_syscall(struct pt_regs *regs)
{
	return (s64)regs->orig_ax >= 0;
}

static enum form syscall_form(struct pt_regs *regs)
{
	if (!in_syscall(regs))
		return regs->flags & RESUME_FLAG ? FORM_FAULT : FORM_OTHER;
	switch (regs->orig_ax) {
	case 0 ... 1:     /* read, write */
	case 16 ... 20:   /* ioctl, pread64, pwrite64, readv, writev */
	case 40:          /* sendfile */
	case 42 ... 47:   /* connect, accept, sendto, recvfrom, sendmsg, recvmsg */
	case 72 ... 75:   /* fcntl, flock, fsync, fdatasync */
	case 77:          /* ftruncate */
	case 217:         /* getdents64 */
	case 277:         /* sync_file_range */
	case 285:         /* fallocate */
	case 288:         /* accept4 */
	case 295 ... 296: /* preadv, pwritev */
	case 299:         /* recvmmsg */
	case 306 ... 307: /* syncfs, sendmmsg */
	case 327 ... 328: /* preadv2, pwritev2 */
		return FORM_DESCRIPTOR;
	case 7:   /* poll */
	case 271: /* ppoll */
		return FORM_POLL;
	case 23:  /* select */
	case 270: /* pselect6 */
		return FORM_SELECT;
	case 232: /* epoll_wait */
	case 281: /* epoll_pwait */
	case 441: /* epoll_pwait2 */
		return FORM_EPOLL;
	case 35:  /* nanosleep */
	case 230: /* clock_nanosleep */
		return FORM_SLEEP;
	}
	return FORM_OTHER;
}
