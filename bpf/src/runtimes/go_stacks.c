/* A Go thread has two stacks: the goroutine's, and its own, on which C and the runtime run. */

#define G_STACK_GUARD 24
#define G_M 48
#define M_G0 0
#define M_CURG 184 /* up to Go 1.24 the next word holds it */
#define TLS_G (-8)
#define CALLBACK_FRAME 24 /* runtime.cgocallback's, up to the saved frame pointer */

static u64 coroutine_stack_base(u64 g)
{
	return user_word(g + G_STACK_HIGH);
}

static bool on_stack_of(u64 g, u64 address)
{
	u64 bounds[2];

	bpf_probe_read_user(bounds, sizeof(bounds), (void *)(g + G_STACK_LOW));
	return address - bounds[0] < bounds[1] - bounds[0];
}

/* The runtime's record of this thread, if `g` is a runtime.g that runs on it. It may be anything. */
static u64 go_thread(u64 g, u64 sp)
{
	u64 m = g ? user_word(g + G_M) : 0, g0 = m ? user_word(m + M_G0) : 0;

	if (!g0 || user_word(g0 + G_M) != m || !on_stack_of(g0, user_word(g0 + G_STACK_GUARD)))
		return 0;
	return on_stack_of(g, sp) || on_stack_of(g0, sp) ? m : 0;
}

static u64 goroutine_on(u64 m)
{
	u64 g = user_word(m + M_CURG);

	return g && user_word(g + G_M) == m ? g : user_word(m + M_CURG + 8);
}

static u64 running_coroutine(struct pt_regs *regs)
{
	u64 m = go_thread(user_word(thread_pointer() + TLS_G), regs->sp) ?:
			go_thread(GO_CURRENT(regs), regs->sp);
	u64 g = m ? goroutine_on(m) : 0;

	return g && user_word(g + G_M) == m ? g : 0;
}

/* A call of C counts as a system call. g.syscallsp follows g.sched, whose last word is `bp`. */
static bool is_outside_go(u64 g)
{
	u64 bp = g + G_SCHED + GOBUF_BP;

	return user_word(g + G_SCHED + GOBUF_SP) && user_word(bp + (user_word(bp) ? 8 : 16));
}

/* When C calls Go, runtime.cgocallback points g0.sched at its frame, and keeps the old value there. */
static bool is_callback_frame(u64 g0, u64 sp)
{
	u64 before = user_word(sp);

	return before >= sp && on_stack_of(g0, user_word(sp + CALLBACK_FRAME));
}

/* `g` is 0 for a strand that is a thread, which need not be Go's. */
static void find_stacks(struct stacks *stacks, struct pt_regs *regs, u64 g, u64 top)
{
	u64 sp = regs->sp, m, g0;

	*stacks = (struct stacks){.top = top};
	if (g) {
		m = user_word(g + G_M);
	} else {
		if (top - sp <= STACK_BYTES) /* all that is wanted lies on this stack */
			return;
		m = go_thread(user_word(thread_pointer() + TLS_G), sp) ?: go_thread(GO_CURRENT(regs), sp);
		if (!m)
			return;
		g = goroutine_on(m);
	}
	g0 = user_word(m + M_G0);
	if (on_stack_of(g, sp)) {
		u64 left = user_word(g0 + G_SCHED + GOBUF_SP);

		stacks->top = smaller(top, user_word(g + G_STACK_HIGH));
		if (is_callback_frame(g0, left)) {
			stacks->second.sp = left;
			stacks->second_top = left + STACK_BYTES / 2;
		}
	} else if (on_stack_of(g0, sp) && is_outside_go(g)) {
		u64 left = user_word(g + G_SCHED + GOBUF_SP), high = user_word(g + G_STACK_HIGH);

		stacks->top = sp + STACK_BYTES / 2;
		stacks->second.sp = left;
		stacks->second.ip = user_word(g + G_SCHED + GOBUF_PC);
		stacks->second_top = top - left < high - left ? top : high;
	} else {
		stacks->needs_frame_pointers = true;
	}
}
