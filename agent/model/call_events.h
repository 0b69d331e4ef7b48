/* As in call_events.py. */
#pragma once

#include <stdint.h>

enum { LEAVE = -1, ESTIMATED = 1, RESUMED = 2, FLAG_BITS = 2 };

/* Below this, no difference of two times and no sum of disjoint stretches can overflow. */
#define TIME_LIMIT (INT64_C(1) << 62)
/* A code that holds a place in events that are still being written. */
#define MARK INT64_MIN

struct event {
	int64_t time, code;
};
