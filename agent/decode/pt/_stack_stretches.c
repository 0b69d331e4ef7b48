/* Joins each stretch of branches to the stack that was open before it. See stack.h. */
#include "stack.h"

#define CALLERS(tracker) ITEMS((tracker)->callers, struct caller)

static void insert(struct tracker *tracker, uint32_t stretch, int64_t code)
{
	Py_ssize_t order = COUNT(tracker->insertions, struct insertion);
	ADD(tracker, insertions, struct insertion, stretch, order, code);
}

/* Ends the frames in [low, high) at the start of `stretch`, or now if that is 0. Those under a
 * frame that is adrift were last seen before it, so they end where it began.
 */
static void end_frames(struct tracker *tracker, Py_ssize_t low, Py_ssize_t high, uint32_t stretch)
{
	while (high-- > low) {
		const struct frame *frame = &FRAMES(tracker)[high];
		if (!frame->hidden && stretch)
			insert(tracker, stretch, LEAVE);
		else if (!frame->hidden)
			ADD(tracker, events, struct event, tracker->now, LEAVE);
		if (frame->adrift)
			stretch = frame->adrift;
	}
}

void close_frames(struct tracker *tracker, Py_ssize_t depth)
{
	end_frames(tracker, depth, DEPTH(tracker), 0);
	tracker->stack.used = depth * sizeof(struct frame);
}

/* The branch's target becomes the stretch's oldest frame, around all that it has held so far. */
void add_caller(struct tracker *tracker, const struct branch *branch, bool resumed)
{
	close_frames(tracker, tracker->base);
	ADD(tracker, callers, struct caller, branch->code, branch->target, resumed);
	ADD(tracker, stack, struct frame, .code = branch->code, .hidden = branch->code & STUB,
	    .kernel = in_kernel(branch->target));
}

void begin_stretch(struct tracker *tracker, const struct branch *branch, bool resumed)
{
	end_stretch(tracker);
	ADD(tracker, events, struct event, tracker->now, MARK);
	tracker->stretches++;
	tracker->base = DEPTH(tracker);
	add_caller(tracker, branch, resumed);
}

/* How many old frames from `index` up are the callers from `outer` inwards. */
static Py_ssize_t agreement(struct tracker *tracker, Py_ssize_t index, Py_ssize_t outer)
{
	Py_ssize_t count = 0;
	while (count <= outer && index + count < tracker->base) {
		const struct frame *frame = &FRAMES(tracker)[index + count];
		const struct caller *caller = &CALLERS(tracker)[outer - count];
		if (!caller->resumed || !same_function(frame->code, caller->code) ||
		    frame->hidden != !!(caller->code & STUB) || (count && frame->adrift))
			break;
		count++;
		if (!follows(caller->address, frame->site))
			break; /* the same frame, but it has gone on to another call */
	}
	return count;
}

struct match {
	Py_ssize_t index, outer, count;
};

static struct match best_match(struct tracker *tracker, Py_ssize_t callers)
{
	struct match best = {tracker->base, callers - 1, 0};
	Py_ssize_t floor = Py_MAX(tracker->base - MAX_SEARCH, 0), previous = -1;
	for (Py_ssize_t index = tracker->base - 1; index >= floor; index--) {
		Py_ssize_t count = agreement(tracker, index, callers - 1);
		if (count > best.count)
			best = (struct match){index, callers - 1, count};
		if (previous < 0 && FRAMES(tracker)[index].adrift)
			previous = index;
	}
	if (best.count || previous < 0)
		return best;
	/* This stretch may have returned further than the previous one ever saw. */
	for (Py_ssize_t outer = Py_MIN(callers - 2, MAX_SEARCH); outer >= 0; outer--) {
		Py_ssize_t count = agreement(tracker, previous, outer);
		if (count > best.count)
			best = (struct match){previous, outer, count};
	}
	return best;
}

void end_stretch(struct tracker *tracker)
{
	Py_ssize_t callers = COUNT(tracker->callers, struct caller);
	if (!callers || tracker->out_of_memory)
		return;
	uint32_t stretch = tracker->stretches;
	struct match match = best_match(tracker, callers);
	struct frame *frames = FRAMES(tracker), *oldest = &frames[tracker->base];

	for (Py_ssize_t index = 0; index < callers; index++) {
		const struct caller *caller = &CALLERS(tracker)[index];
		bool outside = index > match.outer, open = !outside && index > match.outer - match.count;
		if (!open && !(caller->code & STUB))
			insert(tracker, outside ? frames[match.index].adrift : stretch,
			       entering(caller->code, caller->resumed));
	}
	tracker->callers.used = 0;
	if (!match.count) {
		oldest->adrift = stretch;
		return;
	}
	end_frames(tracker, match.index + match.count, tracker->base, stretch);
	oldest->adrift = frames[match.index].adrift;
	oldest->tail = frames[match.index].tail;
	memmove(&frames[match.index], oldest, (DEPTH(tracker) - tracker->base) * sizeof(*frames));
	tracker->stack.used -= (tracker->base - match.index) * sizeof(*frames);
}

/* Within a stretch, what was learnt last lies outermost, so it comes first. */
static int compare_insertions(const void *left, const void *right)
{
	const struct insertion *a = left, *b = right;
	if (a->stretch != b->stretch)
		return a->stretch < b->stretch ? -1 : 1;
	return a->order > b->order ? -1 : 1;
}

/* Replaces each MARK with its insertions, for which the events have room after their `count`.
 * Gives the position at which the result begins.
 */
Py_ssize_t fill_marks(struct tracker *tracker, struct event *events, Py_ssize_t count)
{
	struct insertion *insertions = ITEMS(tracker->insertions, struct insertion);
	Py_ssize_t left = COUNT(tracker->insertions, struct insertion), start = count + left;
	uint32_t stretch = tracker->stretches;
	if (left)
		qsort(insertions, left, sizeof(*insertions), compare_insertions);
	while (count--) {
		struct event event = events[count];
		if (event.code != MARK) {
			events[--start] = event;
			continue;
		}
		for (; left && insertions[left - 1].stretch == stretch; left--)
			events[--start] = (struct event){event.time, insertions[left - 1].code};
		stretch--;
	}
	return start;
}
