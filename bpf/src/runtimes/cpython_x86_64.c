/* What CPython's program needs to know of x86-64. */

#define PY_SYSCALL_FUTEX 202

/* It is also the thread's pthread_t, in glibc and in musl. */
static u64 thread_pointer_of(u64 task)
{
	return kernel_word(task + OFFSET_task_struct_thread + OFFSET_thread_struct_fsbase);
}

/* 0 for a thread that is in no futex call. */
static u64 awaited_futex(struct pt_regs *regs)
{
	return regs->orig_ax == PY_SYSCALL_FUTEX ? regs->di : 0;
}
