/* A program's own record of its calls, which support/call_log.py holds traces against. */
#pragma once
#include <unistd.h>

#include "timing.h"

/* The call surely covers `entered` to `leaving`, and surely lies within `before` to the log line. */
struct logged_call {
	const char *name, *outcome;
	int tid;
	long long before, entered, leaving;
};

static inline void log_call(const volatile struct logged_call *call)
{
	struct timespec wall;
	long long after = now();

	clock_gettime(CLOCK_REALTIME, &wall);
	dprintf(1, "%s %s %d %lld %lld %lld\n", call->name, call->outcome, call->tid,
		wall.tv_sec * 1000000000LL + wall.tv_nsec - (after - call->entered),
		call->leaving - call->entered, after - call->before);
}
