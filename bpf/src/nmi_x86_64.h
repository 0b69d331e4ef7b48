/* A PMU's interrupt is an NMI, which can strike while the kernel is being entered or left. */

#define CPU_ENTRY_AREA 0xfffffe0000000000ULL
#define CPU_ENTRY_AREA_BYTES (1ULL << 39)

/*
 * Whether the saved user registers, at `saved`, may be half written or those of an earlier entry.
 * `sp` is that of the interrupted kernel code. The kernel's perf_get_regs_user tests only for a
 * stack pointer among the first of them. Unwinding needs the rest too, and a stale stack pointer
 * could end a call, so the stacks that come before are ruled out as well: the user's, just after
 * `syscall`, and the entry stack, on which an interrupt or a trap begins.
 */
static bool user_regs_in_flux(u64 sp, u64 saved)
{
	return (s64)sp >= 0 || sp - CPU_ENTRY_AREA < CPU_ENTRY_AREA_BYTES ||
	       sp - saved - 1 < sizeof(struct pt_regs);
}
