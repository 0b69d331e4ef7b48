// Calls during which the thread visits a signal stack or a fiber, above or below the call's stack.
#undef _FORTIFY_SOURCE // which forbids a longjmp to another fiber
#include <csetjmp>
#include <csignal>
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "call_log.h"

constexpr size_t STACK = 256 << 10;
static volatile logged_call call;
static char *elsewhere;
static void (*visit)();
static ucontext_t home, fiber;
static sigjmp_buf outside, in_call, in_fiber;

FUNCTION void doze(int milliseconds) { NAP(milliseconds); }
FUNCTION void thrower() { throw 1; }
FUNCTION void jump(sigjmp_buf to) { siglongjmp(to, 1); }

FUNCTION void handle(void (*middle)())
{
	if (!middle)
		return;
	call.entered = now();
	doze(25);
	call.leaving = now();
	middle();
	doze(15);
	call.leaving = now();
}

static void jumps()
{
	sigjmp_buf here;
	if (!sigsetjmp(here, 0))
		jump(here);
}

static void catches()
{
	try {
		thrower();
	} catch (int) {
	}
}

static void sleeps() { doze(20); }
static void recurses() { handle(nullptr); NO_TAIL_CALL(); }
static void escapes() { jump(outside); }
static void signalled() { raise(SIGUSR1); }

static void prepare_fiber(void (*function)())
{
	getcontext(&fiber);
	fiber.uc_stack = {elsewhere, 0, STACK};
	fiber.uc_link = &home;
	makecontext(&fiber, function, 0);
}

static void swaps()
{
	prepare_fiber(visit);
	swapcontext(&home, &fiber);
}

// Switches to a fiber and back, both by longjmp.
static void yields()
{
	prepare_fiber([] {
		if (!sigsetjmp(in_fiber, 0))
			setcontext(&home);
		visit();
		jump(in_call);
	});
	swapcontext(&home, &fiber);
	if (!sigsetjmp(in_call, 0))
		jump(in_fiber);
}

// The longjmp passes pages that were never touched, as one between fibers does.
FUNCTION void behind_a_buffer(void (*middle)())
{
	char buffer[STACK / 2];
	__asm__ volatile("" : : "r"(buffer));
	handle(middle);
	NO_TAIL_CALL();
}

static void one(const char *name, void (*middle)(), void (*there)(), void (*make)(void (*)()) = handle)
{
	stack_t stack = {elsewhere, middle == signalled ? 0 : SS_DISABLE, STACK};
	sigaltstack(&stack, nullptr);
	visit = there;
	call.name = name;
	call.outcome = there == escapes ? "unwound" : "returned";
	call.tid = gettid();
	call.before = now();
	if (!sigsetjmp(outside, 1))
		make(middle);
	log_call(&call);
	doze(10);
}

static void *all(void *other)
{
	elsewhere = static_cast<char *>(other);
	one("far_escape", escapes, escapes, behind_a_buffer);
	one("signal_jumps", signalled, jumps);
	one("signal_catches", signalled, catches);
	one("signal_sleeps", signalled, sleeps);
	one("signal_recurses", signalled, recurses);
	one("signal_escapes", signalled, escapes);
	one("fiber_jumps", swaps, jumps);
	one("fiber_catches", swaps, catches);
	one("fiber_sleeps", swaps, sleeps);
	one("yield", yields, sleeps);
	one("yield_catches", yields, catches);
	return nullptr;
}

int main()
{
	struct sigaction action = {};
	action.sa_handler = [](int) { visit(); };
	action.sa_flags = SA_ONSTACK;
	sigaction(SIGUSR1, &action, nullptr);

	// Three stacks in one mapping, with no guard between them. The thread has the middle one.
	void *mapped = mmap(nullptr, 3 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *stacks = static_cast<char *>(mapped);
	for (char *other = stacks; other < stacks + 3 * STACK; other += 2 * STACK) {
		pthread_attr_t attributes;
		pthread_t thread;
		pthread_attr_init(&attributes);
		pthread_attr_setstack(&attributes, stacks + STACK, STACK);
		pthread_create(&thread, &attributes, all, other);
		pthread_join(thread, nullptr);
	}
	char on_own_stack[STACK];
	all(on_own_stack);
}
