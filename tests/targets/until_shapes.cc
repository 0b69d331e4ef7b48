// Calls that run from begin() to done(), or that never get there.
#include <csetjmp>

#include "call_log.h"

static volatile logged_call call;
static jmp_buf outside;

FUNCTION void begin() { NO_TAIL_CALL(); }
FUNCTION void done() { NO_TAIL_CALL(); }
FUNCTION void thrower() { throw 1; }

#define BEGIN(the_name, the_outcome)                                                               \
	call.name = the_name, call.outcome = the_outcome, call.tid = gettid();                     \
	call.before = now(), begin(), call.entered = now()
#define DONE() call.leaving = now(), done(), log_call(&call)
#define FRAME(bytes)                                                                               \
	volatile char frame[bytes];                                                                \
	frame[0] = 0, (void)frame

FUNCTION void wait_for_row() { FRAME(1500); NAP(30); }
FUNCTION void query() { wait_for_row(); NO_TAIL_CALL(); }
FUNCTION void respond() { query(); NO_TAIL_CALL(); }
FUNCTION void accept_request(const char *name) { FRAME(700); BEGIN(name, "returned"); }
FUNCTION void close_request() { FRAME(3000); DONE(); }

FUNCTION void level() { BEGIN("level", "returned"); respond(); DONE(); }
FUNCTION void deep_start() { accept_request("deep_start"); respond(); DONE(); }
FUNCTION void deep_ends() { accept_request("deep_ends"); respond(); close_request(); NO_TAIL_CALL(); }

FUNCTION void restart()
{
	accept_request("restarted");
	respond();
	call.leaving = now();
	logged_call first = const_cast<logged_call &>(call);
	accept_request("second_start");
	log_call(&first);
	respond();
	DONE();
}

FUNCTION void fail(bool by_exception)
{
	BEGIN(by_exception ? "thrown" : "jumped", "unwound");
	respond();
	call.leaving = now();
	if (by_exception)
		thrower();
	longjmp(outside, 1);
}

FUNCTION void swallow()
{
	try {
		thrower();
	} catch (int) {
	}
}

FUNCTION void caught()
{
	accept_request("caught");
	swallow();
	respond();
	DONE();
}

FUNCTION void hang()
{
	BEGIN("hang", "exited");
	try {
		thrower();
	} catch (int) {
	}
	getchar();
	_exit(0);
}

int main(int count, char **)
{
	if (count > 1) {
		dprintf(1, "ready\n");
		getchar();
		hang();
	}
	level();
	deep_start();
	deep_ends();
	restart();
	caught();
	if (!setjmp(outside))
		fail(false);
	log_call(&call);
	NAP(400);
	try {
		fail(true);
	} catch (int) {
	}
	log_call(&call);
	NAP(50);
	swallow(); // which has nothing to do with the call
	NAP(350);
}
