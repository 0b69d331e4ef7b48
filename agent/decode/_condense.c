/* Merges neighbouring calls, in place. _condense.pyi describes the function. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

#include "../model/call_events.h"

enum { PLAIN, KEPT, PINNED };

struct node {
	int32_t parent, first_child, last_child, next_sibling;
	int32_t slot; /* in the hash table */
	int32_t position; /* of its entering event, once written */
	bool kept;
	int64_t code, length, calls;
};

struct work {
	struct event *events;
	int64_t count, written;
	const uint8_t *roles;
	int64_t shortest, other;
	/* For an entering event: its leaving one, if the call can merge. Later, where it went. */
	int32_t *links;
	struct node *nodes; /* of one window; the first is the caller of its calls */
	int32_t *slots;
	int64_t node_count, slot_count;
};

static bool link_calls(struct work *work, int64_t frame_count)
{
	int32_t *links = work->links, open = -1, barrier = -1;

	for (int32_t i = 0; i < work->count; i++) {
		int64_t code = work->events[i].code;

		links[i] = -1;
		if (code >= 0 && code >> FLAG_BITS >= frame_count) {
			PyErr_SetString(PyExc_ValueError, "no such frame");
			return false;
		}
		if (code == MARK || (code >= 0 && work->roles[code >> FLAG_BITS] == PINNED))
			barrier = i;
		if (code >= 0) {
			links[i] = open;
			open = i;
		} else if (code != MARK && open >= 0) {
			int32_t entering = open;

			open = links[entering];
			links[entering] = barrier < entering ? i : -1;
		}
	}
	for (int32_t caller; open >= 0; open = caller) {
		caller = links[open];
		links[open] = -1;
	}
	return true;
}

static int32_t child_of(struct work *work, int32_t parent, int64_t code)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
	struct node *nodes = work->nodes;
	uint64_t slot = (parent * golden + code) * golden >> 32;
	int32_t found;

	for (; (found = work->slots[slot &= work->slot_count - 1]); slot++)
		if (nodes[found].parent == parent && nodes[found].code == code)
			return found;
	found = work->slots[slot] = work->node_count++;
	nodes[found] = (struct node){.parent = parent, .slot = slot, .code = code};
	if (nodes[parent].last_child)
		nodes[nodes[parent].last_child].next_sibling = found;
	else
		nodes[parent].first_child = found;
	return nodes[parent].last_child = found;
}

static void build_tree(struct work *work, int64_t first, int64_t end)
{
	struct node *nodes = work->nodes;
	int32_t open = 0;

	nodes[0] = (struct node){0};
	work->node_count = 1;
	for (int64_t i = first; i < end; i++) {
		struct event event = work->events[i];

		if (event.code >= 0) {
			work->links[i] = open = child_of(work, open, event.code);
			nodes[open].length -= event.time - work->events[first].time;
			nodes[open].kept |= work->roles[event.code >> FLAG_BITS];
		} else {
			nodes[open].length += event.time - work->events[first].time;
			nodes[open].calls -= event.code;
			nodes[nodes[open].parent].kept |= nodes[open].kept;
			open = nodes[open].parent;
		}
	}
}

static int32_t write_event(struct work *work, int64_t time, int64_t code)
{
	work->events[work->written] = (struct event){time, code};
	return work->written++;
}

static bool is_small(const struct work *work, const struct node *node)
{
	return !node->kept && (node->length < work->shortest || node->code == work->other);
}

/* Writes the small children of a node as one call. */
static void write_other(struct work *work, const struct node *parent, int64_t now)
{
	int64_t length = 0, calls = 0;

	for (int32_t each = parent->first_child; each; each = work->nodes[each].next_sibling) {
		struct node *node = &work->nodes[each];

		if (is_small(work, node)) {
			node->position = work->written;
			length += node->length;
			calls += node->calls;
		}
	}
	if (calls) {
		write_event(work, now, work->other);
		write_event(work, now + length, -calls);
	}
}

static void write_tree(struct work *work, int64_t now)
{
	struct node *nodes = work->nodes;
	int32_t parent = 0, next = nodes[0].first_child;

	for (;;) {
		if (next && is_small(work, &nodes[next])) {
			next = nodes[next].next_sibling;
		} else if (next) {
			nodes[next].position = write_event(work, now, nodes[next].code);
			parent = next;
			next = nodes[next].first_child;
		} else {
			write_other(work, &nodes[parent], now);
			if (!parent)
				break;
			now = work->events[nodes[parent].position].time + nodes[parent].length;
			write_event(work, now, -nodes[parent].calls);
			next = nodes[parent].next_sibling;
			parent = nodes[parent].parent;
		}
	}
	/* A child comes after its parent, and what lies under a small call goes where that did. */
	for (int32_t i = 1; i < work->node_count; i++) {
		if (nodes[i].parent && is_small(work, &nodes[nodes[i].parent])) {
			nodes[i].position = nodes[nodes[i].parent].position;
			nodes[i].code = work->other;
		}
		work->slots[nodes[i].slot] = 0;
	}
}

static void merge_window(struct work *work, int64_t first, int64_t end)
{
	int64_t start = work->events[first].time;

	build_tree(work, first, end);
	write_tree(work, start);
	for (int64_t i = first; i < end; i++)
		if (work->links[i] >= 0)
			work->links[i] = work->nodes[work->links[i]].position;
}

static void merge_all(struct work *work, const int64_t *cut, const int64_t *no_cut, int64_t window)
{
	for (int64_t i = 0, end; i < work->count; i = end) {
		struct event event = work->events[i];
		int64_t limit = event.time + window;

		while (cut < no_cut && *cut <= event.time)
			cut++;
		if (cut < no_cut && *cut <= limit)
			limit = *cut - 1;
		for (end = i; end < work->count && work->links[end] >= 0 &&
			      work->events[work->links[end]].time <= limit;)
			end = work->links[end] + 1;
		if (end > i)
			merge_window(work, i, end);
		else
			work->links[end++] = write_event(work, event.time, event.code);
	}
}

static PyObject *condense(PyObject *Py_UNUSED(module), PyObject *args)
{
	Py_buffer events, roles, cuts;
	long long window, shortest, other;
	PyObject *links = NULL, *result = NULL;

	if (!PyArg_ParseTuple(args, "w*y*y*LLL", &events, &roles, &cuts, &window, &shortest, &other))
		return NULL;
	struct work work = {.events = events.buf, .count = events.len / sizeof(struct event),
			    .roles = roles.buf, .shortest = shortest, .other = other, .slot_count = 2};

	while (work.slot_count < work.count)
		work.slot_count *= 2;
	if (work.count > INT32_MAX / 2 || window < 0 || window >= TIME_LIMIT || other < 0) {
		PyErr_SetString(PyExc_ValueError, "an argument is out of range");
	} else if ((links = PyBytes_FromStringAndSize(NULL, work.count * sizeof(int32_t)))) {
		work.links = (int32_t *)PyBytes_AS_STRING(links);
		work.nodes = PyMem_Malloc((work.count / 2 + 1) * sizeof(struct node));
		work.slots = PyMem_Calloc(work.slot_count, sizeof(int32_t));
		if (!work.nodes || !work.slots) {
			PyErr_NoMemory();
		} else if (link_calls(&work, roles.len)) {
			merge_all(&work, cuts.buf, (int64_t *)cuts.buf + cuts.len / 8, window);
			result = Py_BuildValue("LO", (long long)work.written, links);
		}
	}
	Py_XDECREF(links);
	PyMem_Free(work.nodes);
	PyMem_Free(work.slots);
	PyBuffer_Release(&events);
	PyBuffer_Release(&roles);
	PyBuffer_Release(&cuts);
	return result;
}

static PyMethodDef methods[] = {{"condense", condense, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_condense", .m_methods = methods};

PyMODINIT_FUNC PyInit__condense(void)
{
	PyObject *module = PyModule_Create(&definition);
#define EXPORT(name) PyModule_AddIntMacro(module, name)
	if (module && (EXPORT(PLAIN) || EXPORT(KEPT) || EXPORT(PINNED)))
		Py_CLEAR(module);
	return module;
}
