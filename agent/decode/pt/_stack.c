/* Follows one thread's stack through its branches, and writes balanced call events. */
#include "stack.h"

/* An interpreter can tail-call for ever. Past this many, each replaces the one before. */
enum { MAX_TAIL_CALLS = 16 };

/* The frame that was really called, under the tail calls on top of it. */
static Py_ssize_t called_frame(struct tracker *tracker)
{
	Py_ssize_t index = DEPTH(tracker) - 1;
	while (index > tracker->base && FRAMES(tracker)[index].tail)
		index--;
	return index;
}

static void enter(struct tracker *tracker, const struct branch *branch, struct frame frame)
{
	frame.code = branch->code;
	frame.hidden = branch->code & STUB;
	frame.kernel = in_kernel(branch->target);
	tracker->out_of_memory |= !append(&tracker->stack, &frame, sizeof(frame));
	if (!frame.hidden)
		ADD(tracker, events, struct event, tracker->now, entering(branch->code, false));
	if (branch->code & (SETJMP | RETHROW) && called_frame(tracker) > tracker->base) {
		struct frame *caller = &FRAMES(tracker)[called_frame(tracker) - 1];
		if (branch->code & SETJMP)
			caller->landing = caller->site;
		else
			caller->doomed = true;
	}
}

/* Goes back to the open frame that the target lies in, if the stretch has one. In a recursion that
 * is the frame which left off just before the target, else the innermost, unless `exact`.
 */
static bool unwind(struct tracker *tracker, const struct branch *branch, bool exact)
{
	Py_ssize_t floor = Py_MAX(DEPTH(tracker) - MAX_SEARCH, tracker->base), found = -1;
	bool resuming = (branch->code & KIND_MASK) == RESUME;
	for (Py_ssize_t index = DEPTH(tracker) - 1; index >= floor; index--) {
		const struct frame *frame = &FRAMES(tracker)[index];
		if (!same_function(frame->code, branch->code) || frame->doomed)
			continue;
		if (follows(branch->target, frame->site) || follows(branch->target, frame->landing) ||
		    (resuming && branch->target == frame->site)) {
			found = index;
			break;
		}
		if (found < 0 && !exact)
			found = index;
	}
	if (found >= 0)
		close_frames(tracker, found + 1);
	return found >= 0;
}

/* Coroutines all park at the same address, so no earlier frame can be told to be the new stack's. */
static void switch_stacks(struct tracker *tracker, const struct branch *branch)
{
	end_stretch(tracker);
	close_frames(tracker, 0);
	begin_stretch(tracker, branch, !(branch->code & AT_START));
}

/* The thread ran unseen. If it is one that changes stacks, it may have done so meanwhile. */
static void find_again(struct tracker *tracker, const struct branch *branch)
{
	if (tracker->switches)
		switch_stacks(tracker, branch);
	else
		begin_stretch(tracker, branch, !(branch->code & AT_START));
}

static void tail_call(struct tracker *tracker, const struct branch *branch)
{
	Py_ssize_t called = called_frame(tracker);
	for (Py_ssize_t index = DEPTH(tracker) - 1; index >= called; index--) {
		const struct frame *frame = &FRAMES(tracker)[index];
		if (!frame->hidden && same_function(frame->code, branch->code)) {
			close_frames(tracker, index + 1);
			return;
		}
	}
	struct frame *top = TOP(tracker);
	if (DEPTH(tracker) - called > MAX_TAIL_CALLS) {
		close_frames(tracker, DEPTH(tracker) - 1);
	} else if (top->code & RESOLVER && !top->hidden) {
		top->hidden = true;
		ADD(tracker, events, struct event, tracker->now, LEAVE);
	}
	enter(tracker, branch, (struct frame){.tail = true});
}

static void on_jump(struct tracker *tracker, const struct branch *branch)
{
	uint64_t from = TOP(tracker)->code;
	if (from & SWITCH && !(branch->code & (SWITCH | DIRECT)))
		switch_stacks(tracker, branch);
	else if (branch->code & (AT_START | DIRECT | STUB) || from & (STUB | RESOLVER))
		tail_call(tracker, branch);
	else if (!unwind(tracker, branch, false))
		begin_stretch(tracker, branch, true);
}

static void on_return(struct tracker *tracker, const struct branch *branch)
{
	if (TOP(tracker)->code & SWITCH) {
		switch_stacks(tracker, branch);
		return;
	}
	Py_ssize_t called = called_frame(tracker);
	if (called > tracker->base && FRAMES(tracker)[called - 1].code & STUB) {
		/* A retpoline: the thunk calls itself, and puts its target over the return address. */
		close_frames(tracker, called);
		if (branch->code & AT_START) {
			tail_call(tracker, branch);
			return;
		}
		called = called_frame(tracker);
	}
	if (called == tracker->base) {
		add_caller(tracker, branch, true);
		return;
	}
	bool interrupt = FRAMES(tracker)[called].interrupt;
	close_frames(tracker, called);
	if (same_function(TOP(tracker)->code, branch->code) && !TOP(tracker)->doomed)
		return;
	if (interrupt) /* a handler returns to the code that calls sigreturn */
		enter(tracker, branch, (struct frame){.interrupt = true});
	else if (!unwind(tracker, branch, false))
		begin_stretch(tracker, branch, true);
}

static void on_resume(struct tracker *tracker, const struct branch *branch)
{
	bool kernel = in_kernel(branch->target);
	if (!kernel && FRAMES(tracker)[tracker->base].kernel) {
		add_caller(tracker, branch, true);
		return;
	}
	while (!kernel && TOP(tracker)->kernel)
		close_frames(tracker, DEPTH(tracker) - 1);
	if (unwind(tracker, branch, true))
		return;
	if (branch->code & AT_START || (kernel && !TOP(tracker)->kernel))
		enter(tracker, branch, (struct frame){.interrupt = true});
	else /* as when its buffer was frozen for a snapshot */
		find_again(tracker, branch);
}

static void end_gap(struct tracker *tracker)
{
	if (tracker->gap == ERROR || (tracker->gap && tracker->now > tracker->gap_start)) {
		int64_t frame = tracker->gap == ERROR ? tracker->decode_error : tracker->untraced;
		ADD(tracker, events, struct event, tracker->gap_start, frame << FLAG_BITS);
		ADD(tracker, events, struct event, tracker->now, LEAVE);
	}
	tracker->gap = 0;
}

static void on_gap(struct tracker *tracker, const struct branch *branch, int kind)
{
	if (!tracker->gap && DEPTH(tracker))
		TOP(tracker)->site = branch->source;
	if (tracker->gap != kind) {
		end_gap(tracker);
		tracker->gap = kind;
		tracker->gap_start = tracker->now;
	}
	tracker->lost |= kind == ERROR;
}

/* Only damaged input goes backwards or past the limit, which leaves room to add an epoch. */
static void advance(struct tracker *tracker, int64_t time)
{
	if (time > tracker->now && time < TIME_LIMIT)
		tracker->now = time;
}

static void on_branch(struct tracker *tracker, const struct branch *branch)
{
	int kind = branch->code & KIND_MASK;
	advance(tracker, branch->time);
	if (kind == STOP || kind == ERROR) {
		on_gap(tracker, branch, kind);
		return;
	}
	end_gap(tracker);
	if (tracker->lost || !DEPTH(tracker)) {
		tracker->lost = false;
		find_again(tracker, branch);
	} else if (kind == CALL) {
		TOP(tracker)->site = branch->source;
		enter(tracker, branch, (struct frame){0});
	} else if (kind == RETURN) {
		on_return(tracker, branch);
	} else if (kind == JUMP) {
		on_jump(tracker, branch);
	} else {
		on_resume(tracker, branch);
	}
}

static void note_switch(struct tracker *tracker, const struct branch *branch)
{
	tracker->switches |= branch->code & SWITCH;
}

static bool read_branches(struct tracker *tracker, PyObject *pieces,
			  void (*visit)(struct tracker *, const struct branch *))
{
	for (Py_ssize_t index = 0; index < PyList_GET_SIZE(pieces); index++) {
		Py_buffer view;
		if (PyObject_GetBuffer(PyList_GET_ITEM(pieces, index), &view, PyBUF_SIMPLE) < 0)
			return false;
		struct branch branch;
		for (size_t at = 0; at + sizeof(branch) <= (size_t)view.len; at += sizeof(branch)) {
			memcpy(&branch, (char *)view.buf + at, sizeof(branch));
			visit(tracker, &branch);
			if (tracker->out_of_memory)
				break;
		}
		PyBuffer_Release(&view);
		if (tracker->out_of_memory)
			return false;
	}
	return true;
}

static PyObject *take_events(struct tracker *tracker)
{
	return tracker->out_of_memory ? PyErr_NoMemory() : take(&tracker->events);
}

static PyObject *follow(PyObject *self, PyObject *args)
{
	struct tracker *tracker = (struct tracker *)self;
	PyObject *pieces;
	if (!PyArg_ParseTuple(args, "O!", &PyList_Type, &pieces) ||
	    !read_branches(tracker, pieces, note_switch) || !read_branches(tracker, pieces, on_branch))
		return NULL;
	return take_events(tracker);
}

static PyObject *stop(PyObject *self, PyObject *args)
{
	struct tracker *tracker = (struct tracker *)self;
	long long end;
	if (!PyArg_ParseTuple(args, "L", &end))
		return NULL;
	if (DEPTH(tracker) && !tracker->gap)
		on_gap(tracker, &(struct branch){0}, STOP);
	advance(tracker, end);
	end_gap(tracker);
	end_stretch(tracker);
	close_frames(tracker, 0);
	return Py_BuildValue("Nn", take_events(tracker), COUNT(tracker->insertions, struct insertion));
}

static PyObject *complete(PyObject *self, PyObject *args)
{
	struct tracker *tracker = (struct tracker *)self;
	Py_buffer view;
	if (!PyArg_ParseTuple(args, "w*", &view))
		return NULL;
	Py_ssize_t count = view.len / sizeof(struct event) - COUNT(tracker->insertions, struct insertion);
	Py_ssize_t start = count < 0 ? -1 : fill_marks(tracker, view.buf, count);
	PyBuffer_Release(&view);
	return start < 0 ? PyErr_Format(PyExc_ValueError, "no room") : PyLong_FromSsize_t(start);
}

static PyObject *new_tracker(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	unsigned int untraced, decode_error;
	struct tracker *tracker;
	if (!PyArg_ParseTuple(args, "II", &untraced, &decode_error) ||
	    !(tracker = (struct tracker *)type->tp_alloc(type, 0)))
		return NULL;
	tracker->untraced = untraced;
	tracker->decode_error = decode_error;
	return (PyObject *)tracker;
}

static void free_tracker(PyObject *self)
{
	struct tracker *tracker = (struct tracker *)self;
	Py_XDECREF(tracker->events.bytes);
	Py_XDECREF(tracker->stack.bytes);
	Py_XDECREF(tracker->callers.bytes);
	Py_XDECREF(tracker->insertions.bytes);
	Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
	{"follow", follow, METH_VARARGS, NULL},
	{"stop", stop, METH_VARARGS, NULL},
	{"complete", complete, METH_VARARGS, NULL},
	{0},
};

static PyTypeObject tracker_type = {
	PyVarObject_HEAD_INIT(NULL, 0).tp_name = "_stack.Tracker",
	.tp_basicsize = sizeof(struct tracker),
	.tp_new = new_tracker,
	.tp_dealloc = free_tracker,
	.tp_methods = methods,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_stack"};

PyMODINIT_FUNC PyInit__stack(void)
{
	PyObject *module = PyModule_Create(&definition);
#define EXPORT(name) PyModule_AddIntMacro(module, name)
	if (module && (EXPORT(CALL) || EXPORT(RETURN) || EXPORT(JUMP) || EXPORT(STOP) ||
		       EXPORT(ERROR) || EXPORT(RESUME) || EXPORT(KIND_MASK) || EXPORT(DIRECT) ||
		       EXPORT(AT_START) || EXPORT(STUB) || EXPORT(RESOLVER) || EXPORT(SWITCH) ||
		       EXPORT(SETJMP) || EXPORT(RETHROW) || EXPORT(FUNCTION_SHIFT) ||
		       PyModule_AddType(module, &tracker_type)))
		Py_CLEAR(module);
	return module;
}
