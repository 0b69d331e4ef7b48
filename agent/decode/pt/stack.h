/* The stack tracker's state.
 *
 * Branches say nothing of the frames that were there before them. So the history is cut into
 * stretches, each of which starts with an unknown stack: at the beginning, after an error and after
 * a change of stack. Within a stretch, each return past its oldest frame reveals one more caller.
 * When the stretch ends, those callers are matched with the frames that were open before it.
 */
#pragma once

#include "branch.h"

#include "../../model/call_events.h"

/* No search goes deeper, which keeps the work linear whatever the input. */
enum { MAX_SEARCH = 1024 };

struct frame {
	uint64_t code;    /* of the branch that entered it */
	uint64_t site;    /* where it last called or stopped */
	uint64_t landing; /* where it last called setjmp */
	uint32_t adrift;  /* the stretch that it began, if unrelated to the frames below; else 0 */
	bool tail;        /* entered by a jump, so it returns for the frame below too */
	bool hidden;      /* it has no open span */
	bool interrupt;   /* a signal handler, or the kernel's entry */
	bool kernel;
	bool doomed; /* an exception is on its way through it */
};

/* A frame from before the current stretch began. */
struct caller {
	uint64_t code;
	uint64_t address; /* where it was first seen */
	bool resumed;     /* false when the stretch began with its first instruction */
};

/* An event that belongs at the start of a stretch, but was learnt later. */
struct insertion {
	uint32_t stretch;
	Py_ssize_t order;
	int64_t code;
};

struct tracker {
	PyObject_HEAD
	struct vector events; /* those that Python has yet to take. A MARK begins each stretch. */
	struct vector stack, callers, insertions;
	uint32_t stretches;
	Py_ssize_t base; /* the current stretch's oldest frame */
	int64_t now;
	int64_t gap_start;
	int gap; /* STOP or ERROR while one lasts, else 0 */
	bool lost; /* there was an error since the thread was last seen */
	bool switches; /* the thread changes stacks in the branches given so far */
	bool out_of_memory;
	int64_t untraced, decode_error; /* the gaps' frames */
};

#define FRAMES(tracker) ITEMS((tracker)->stack, struct frame)
#define DEPTH(tracker) COUNT((tracker)->stack, struct frame)
#define TOP(tracker) (&FRAMES(tracker)[DEPTH(tracker) - 1])
#define ADD(tracker, vector, type, ...) \
	((tracker)->out_of_memory |= !APPEND((tracker)->vector, type, __VA_ARGS__))

static inline bool same_function(uint64_t code, uint64_t other)
{
	return code >> FUNCTION_SHIFT == other >> FUNCTION_SHIFT;
}

/* Text gives no instruction lengths, so anything up to the longest one counts. */
static inline bool follows(uint64_t address, uint64_t site)
{
	return address - site - 1 < 15;
}

static inline int64_t entering(uint64_t code, bool resumed)
{
	return (int64_t)(code >> FUNCTION_SHIFT << FLAG_BITS) | (resumed ? RESUMED : 0);
}

#pragma GCC visibility push(hidden)
void begin_stretch(struct tracker *tracker, const struct branch *branch, bool resumed);
void add_caller(struct tracker *tracker, const struct branch *branch, bool resumed);
void end_stretch(struct tracker *tracker);
void close_frames(struct tracker *tracker, Py_ssize_t depth);
Py_ssize_t fill_marks(struct tracker *tracker, struct event *events, Py_ssize_t count);
#pragma GCC visibility pop
