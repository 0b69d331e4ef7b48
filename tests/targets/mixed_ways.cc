// mixed_ways SEED CALLS: threads that each make CALLS calls of handle(), by random scripts.
// begin() and done() mark the same calls for --until.
#include <csetjmp>
#include <csignal>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "call_log.h"

enum Step { WORK, SLEEP, RECURSE, CATCH, JUMP_WITHIN, SIGNAL, FORK, STEPS };
enum Exit { RETURN, THROW, LONGJMP, SIGNAL_JUMP, THREAD_EXIT, EXITS };
static const char *const EXIT_NAMES[] = {"return", "throw", "longjmp", "signal", "exit"};
constexpr int THREADS = 3, DEEPEST = 3;
constexpr size_t SIGNAL_STACK = 64 << 10;

struct Worker {
	unsigned seed;
	int remaining;
	char *signal_stack;
	volatile logged_call call;
	bool is_slow, is_child, jumps_from_handler;
	sigjmp_buf *target;
};
static thread_local Worker *self;

static int pick(int choices) { return rand_r(&self->seed) % choices; }

FUNCTION void begin() { NO_TAIL_CALL(); }
FUNCTION void done() { NO_TAIL_CALL(); }
FUNCTION void work(int milliseconds) { SPIN(milliseconds); }
FUNCTION void doze(int milliseconds) { NAP(milliseconds); }
FUNCTION void handle(int depth, Exit way);

FUNCTION void leave(int depth, Exit way)
{
	if (!depth && self->is_slow)
		doze(30 + pick(15));
	self->call.leaving = now();
	if (way == THROW)
		throw 1;
	if (way == LONGJMP)
		siglongjmp(*self->target, 1);
	if (way == SIGNAL_JUMP) {
		self->jumps_from_handler = true;
		raise(SIGUSR1);
	}
	if (way == THREAD_EXIT)
		syscall(SYS_exit, 0); // pthread_exit() would unwind first
	if (!depth && !self->is_child)
		done();
}

// Calls `handle` and stops any unwinding here.
FUNCTION void guarded(int depth, Exit way)
{
	sigjmp_buf here, *outer = self->target;
	self->target = &here;
	try {
		if (!sigsetjmp(here, 1))
			handle(depth, way);
	} catch (int) {
	}
	self->target = outer;
}

static void on_signal(int)
{
	sigjmp_buf here;
	if (self->jumps_from_handler) {
		self->jumps_from_handler = false;
		siglongjmp(*self->target, 1);
	}
	if (!sigsetjmp(here, 0))
		siglongjmp(here, 1);
	doze(self->is_slow);
}

FUNCTION void step(int depth)
{
	Step step = Step(pick(STEPS));
	if (step == WORK)
		work(self->is_slow);
	else if (step == SLEEP)
		doze(self->is_slow * pick(4));
	else if (step == SIGNAL)
		raise(SIGUSR1);
	else if (step == FORK && !self->is_child && self->is_slow) {
		// The child goes on through the call, and out of it.
		if (pid_t child = fork())
			waitpid(child, nullptr, 0);
		else
			self->is_child = true, self->is_slow = false;
	} else if (depth < DEEPEST && !self->is_child) {
		Exit ways[] = {RETURN, THROW, pick(2) ? LONGJMP : SIGNAL_JUMP};
		if (step >= RECURSE && step <= JUMP_WITHIN)
			guarded(depth + 1, ways[step - RECURSE]);
	}
}

FUNCTION void handle(int depth, Exit way)
{
	if (!depth) {
		begin();
		self->call.entered = now();
	}
	for (int steps = pick(4); steps; steps--)
		step(depth);
	if (pick(2))
		return leave(depth, way); // a tail call
	leave(depth, way);
	NO_TAIL_CALL();
}

// Calls come from varying depths, so that they meet what earlier ones left on the stack.
FUNCTION void descend(int levels, Exit way)
{
	char unused[200];
	__asm__ volatile("" : : "r"(unused));
	levels ? descend(levels - 1, way) : guarded(0, way);
	NO_TAIL_CALL();
}

static void *make_calls(void *worker)
{
	self = static_cast<Worker *>(worker);
	stack_t stack = {self->signal_stack, pick(3) ? 0 : SS_DISABLE, SIGNAL_STACK};
	sigaltstack(&stack, nullptr);
	while (self->remaining) {
		Exit way = Exit(pick(EXITS));
		self->is_slow = pick(2);
		self->call.name = EXIT_NAMES[way];
		self->call.outcome = way == RETURN ? "returned" : way == THREAD_EXIT ? "exited" : "unwound";
		self->call.tid = gettid();
		self->call.before = now();
		descend(pick(4), way);
		if (self->is_child)
			_exit(0);
		self->remaining--;
		log_call(&self->call);
		doze(pick(2) * 25);
	}
	return nullptr;
}

static void *keep_working(void *argument)
{
	Worker *worker = static_cast<Worker *>(argument);
	while (worker->remaining) {
		pthread_t thread;
		pthread_create(&thread, nullptr, make_calls, worker);
		pthread_join(thread, nullptr);
		if (worker->remaining) {
			worker->remaining--;
			log_call(&worker->call);
		}
	}
	return nullptr;
}

int main(int, char **arguments)
{
	static char below[THREADS][SIGNAL_STACK];
	char above[THREADS][SIGNAL_STACK];
	static Worker workers[THREADS];
	pthread_t threads[THREADS];
	struct sigaction action = {};

	action.sa_handler = on_signal;
	action.sa_flags = SA_ONSTACK;
	sigaction(SIGUSR1, &action, nullptr);
	for (int i = 0; i < THREADS; i++) {
		workers[i].seed = atoi(arguments[1]) * THREADS + i;
		workers[i].remaining = atoi(arguments[2]);
		workers[i].signal_stack = i % 2 ? below[i] : above[i];
		pthread_create(&threads[i], nullptr, keep_working, &workers[i]);
	}
	for (pthread_t thread : threads)
		pthread_join(thread, nullptr);
}
