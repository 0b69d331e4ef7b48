/* Loops over call events. _calls.pyi describes each function. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

#include "../model/call_events.h"

#define MAX_LABELS 63
#define MAX_SERIES 4096
#define KINDS 256
#define MAX_MERGED (INT64_C(1) << 40)

struct tally {
	int64_t position, series, weight;
};

/* As in folding.py. */
struct node {
	int64_t parent, first_child, next_sibling;
	int64_t frame, estimated;
	int64_t differing; /* a bit for each label on which the merged frames disagree */
	int64_t start, length, stretches, calls;
	int64_t group; /* among its siblings */
	int64_t open_group; /* the one that its next child joins */
	int64_t in_callees;
	int64_t peak; /* the most time that it or any one descendant spent in itself */
	int64_t sums[];
};

struct calls {
	const struct event *events;
	int64_t count;
	int64_t *partner; /* the leaving event of each entering one, and the reverse */
};

static bool invalid(const char *why)
{
	PyErr_SetString(PyExc_ValueError, why);
	return false;
}

static bool holds_rows(const Py_buffer *view, size_t row)
{
	if (view->len % row || (view->len && (uintptr_t)view->buf % sizeof(int64_t)))
		return invalid("not rows of 64-bit integers");
	return true;
}

/* Checks the events and pairs them up. The caller frees `partner`, also after a failure. */
static bool pair_up(struct calls *calls, const Py_buffer *view, int64_t frame_count)
{
	if (!holds_rows(view, sizeof(struct event)))
		return false;
	calls->events = view->buf;
	calls->count = view->len / sizeof(struct event);
	int64_t *partner = calls->partner = PyMem_Malloc(calls->count * sizeof(int64_t));
	if (!partner)
		return PyErr_NoMemory();

	/* While a call is open its slot holds its caller, so the array is its own stack. */
	int64_t open = -1, now = -TIME_LIMIT + 1;
	for (int64_t i = 0; i < calls->count; i++) {
		struct event event = calls->events[i];
		if (event.time < now || event.time >= TIME_LIMIT)
			return invalid("events out of order or range");
		now = event.time;
		if (event.code < -MAX_MERGED)
			return invalid("too many calls in one");
		if (event.code >= 0) {
			if (event.code >> FLAG_BITS >= frame_count)
				return invalid("no such frame");
			partner[i] = open;
			open = i;
		} else if (open < 0) {
			return invalid("a return without a call");
		} else {
			partner[i] = open;
			open = partner[open];
			partner[partner[i]] = i;
		}
	}
	return open < 0 || invalid("a call without a return");
}

static int64_t length_of(const struct calls *calls, int64_t entering)
{
	return calls->events[calls->partner[entering]].time - calls->events[entering].time;
}

/* Overwrites each event's partner with its owner. */
static void find_owners(struct calls *calls)
{
	int64_t *slot = calls->partner;
	for (int64_t i = 0; i < calls->count; i++) {
		if (calls->events[i].code >= 0)
			slot[i] = i;
		else
			slot[i] = slot[i] ? slot[slot[i] - 1] : -1;
	}
}

static PyObject *owners(PyObject *Py_UNUSED(module), PyObject *args)
{
	Py_buffer events;
	if (!PyArg_ParseTuple(args, "y*", &events))
		return NULL;
	struct calls calls = {0};
	PyObject *result = NULL;
	if (pair_up(&calls, &events, INT64_MAX)) {
		find_owners(&calls);
		result = PyBytes_FromStringAndSize((char *)calls.partner,
						   calls.count * sizeof(int64_t));
	}
	PyMem_Free(calls.partner);
	PyBuffer_Release(&events);
	return result;
}

static PyObject *outermost(PyObject *Py_UNUSED(module), PyObject *args)
{
	Py_buffer events, wanted;
	long long longer_than;
	if (!PyArg_ParseTuple(args, "y*y*L", &events, &wanted, &longer_than))
		return NULL;
	struct calls calls = {0};
	PyObject *result = NULL;
	if (pair_up(&calls, &events, wanted.len)) {
		/* Results overwrite only slots that the scan has passed. */
		int64_t *found = calls.partner, count = 0;
		for (int64_t i = 0; i < calls.count; i++) {
			int64_t code = calls.events[i].code, leaving = calls.partner[i];
			if (code < 0 || !((char *)wanted.buf)[code >> FLAG_BITS])
				continue;
			if (length_of(&calls, i) > longer_than) {
				found[count++] = i;
				found[count++] = leaving;
			}
			i = leaving;
		}
		result = PyBytes_FromStringAndSize((char *)found, count * sizeof(int64_t));
	}
	PyMem_Free(calls.partner);
	PyBuffer_Release(&events);
	PyBuffer_Release(&wanted);
	return result;
}

static PyObject *self_times(PyObject *Py_UNUSED(module), PyObject *args)
{
	Py_buffer events, kinds;
	if (!PyArg_ParseTuple(args, "y*y*", &events, &kinds))
		return NULL;
	struct calls calls = {0};
	PyObject *result = NULL;
	if (pair_up(&calls, &events, kinds.len)) {
		int64_t sums[KINDS] = {0};
		find_owners(&calls);
		for (int64_t i = 0; i + 1 < calls.count; i++) {
			if (calls.partner[i] < 0)
				continue;
			int64_t frame = calls.events[calls.partner[i]].code >> FLAG_BITS;
			sums[((unsigned char *)kinds.buf)[frame]] +=
				calls.events[i + 1].time - calls.events[i].time;
		}
		result = PyBytes_FromStringAndSize((char *)sums, sizeof(sums));
	}
	PyMem_Free(calls.partner);
	PyBuffer_Release(&events);
	PyBuffer_Release(&kinds);
	return result;
}

struct tree {
	const int64_t *labels;
	int64_t label_count, series_count;
	PyObject *rows; /* a bytearray, which Python takes over without a copy */
	char *nodes;
	size_t node_size;
	int64_t count, capacity;
	int64_t *slots; /* a hash table of 2 * capacity nodes; 0, the root, marks a free slot */
};

static struct node *node_at(const struct tree *tree, int64_t index)
{
	return (struct node *)(tree->nodes + index * tree->node_size);
}

static const int64_t *labels_of(const struct tree *tree, int64_t frame)
{
	return tree->labels + frame * tree->label_count;
}

/* The slot that holds the node which `key` merges into, or else the free slot for it. */
static int64_t *slot_for(const struct tree *tree, const struct node *key)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
	int64_t function = *labels_of(tree, key->frame);
	uint64_t hash = ((key->parent * golden + key->group) * golden + function) * golden;
	for (hash ^= hash >> 32;; hash++) {
		int64_t *slot = &tree->slots[hash & (2 * tree->capacity - 1)];
		const struct node *node = node_at(tree, *slot);
		if (!*slot || (node->parent == key->parent && node->group == key->group &&
			       node->estimated == key->estimated &&
			       *labels_of(tree, node->frame) == function))
			return slot;
	}
}

static bool grow(struct tree *tree)
{
	tree->capacity = tree->capacity ? 2 * tree->capacity : 64;
	if (!tree->rows && !(tree->rows = PyByteArray_FromStringAndSize(NULL, 0)))
		return false;
	if (PyByteArray_Resize(tree->rows, tree->capacity * tree->node_size) < 0)
		return false;
	tree->nodes = PyByteArray_AS_STRING(tree->rows);
	PyMem_Free(tree->slots);
	tree->slots = PyMem_Calloc(2 * tree->capacity, sizeof(int64_t));
	if (!tree->slots)
		return PyErr_NoMemory();
	for (int64_t i = 1; i < tree->count; i++)
		*slot_for(tree, node_at(tree, i)) = i;
	return true;
}

static int64_t append(struct tree *tree, const struct node *key)
{
	struct node *node = node_at(tree, tree->count);
	memset(node, 0, tree->node_size);
	*node = *key;
	return tree->count++;
}

/* Adds the call that begins with `event` under `parent`, and gives its node. */
static int64_t enter(struct tree *tree, int64_t parent, struct event event, int64_t length,
		     int64_t merged, bool apart)
{
	struct node *above = node_at(tree, parent);
	struct node key = {
		.parent = parent,
		.frame = event.code >> FLAG_BITS,
		.estimated = event.code & ESTIMATED,
		.start = event.time,
		.group = above->open_group + apart,
	};
	above->open_group += 2 * apart;
	int64_t *slot = slot_for(tree, &key);
	if (!*slot) {
		key.next_sibling = above->first_child;
		above->first_child = *slot = append(tree, &key);
	}
	struct node *node = node_at(tree, *slot);
	node->length += length;
	node->stretches += merged;
	node->calls += event.code & (ESTIMATED | RESUMED) ? 0 : merged;
	if (node->frame != key.frame) {
		const int64_t *ours = labels_of(tree, node->frame);
		const int64_t *theirs = labels_of(tree, key.frame);
		for (int64_t i = 1; i < tree->label_count; i++)
			node->differing |= (int64_t)(ours[i] != theirs[i]) << i;
	}
	return *slot;
}

static void add_saturating(int64_t *sum, int64_t weight)
{
	if (__builtin_add_overflow(*sum, weight, sum))
		*sum = INT64_MAX;
}

static bool merge(struct tree *tree, const struct calls *calls, const struct tally *tallies,
		  int64_t tally_count, int64_t apart)
{
	if (!grow(tree))
		return false;
	int64_t open = append(tree, &(struct node){.stretches = 1}), next = 0;
	for (int64_t i = -1; i < calls->count; i++) {
		if (i >= 0 && calls->events[i].code < 0) {
			open = node_at(tree, open)->parent;
		} else if (i >= 0) {
			if (tree->count == tree->capacity && !grow(tree))
				return false;
			int64_t length = length_of(calls, i), merged = -calls->events[calls->partner[i]].code;
			open = enter(tree, open, calls->events[i], length, merged, length >= apart);
		}
		for (; next < tally_count && tallies[next].position == i; next++) {
			struct tally tally = tallies[next];
			if (tally.series < 0 || tally.series >= tree->series_count || tally.weight < 0)
				return invalid("a tally out of range");
			add_saturating(&node_at(tree, open)->sums[tally.series], tally.weight);
		}
	}
	if (next < tally_count)
		return invalid("tallies out of order");

	/* A child comes after its parent, so one backward pass carries everything upwards. */
	for (int64_t i = tree->count - 1; i > 0; i--) {
		struct node *node = node_at(tree, i), *parent = node_at(tree, node->parent);
		node->peak = Py_MAX(node->peak, node->length - node->in_callees);
		parent->peak = Py_MAX(parent->peak, node->peak);
		parent->in_callees += node->length;
		for (int64_t series = 0; series < tree->series_count; series++)
			add_saturating(&parent->sums[series], node->sums[series]);
	}
	return true;
}

static PyObject *fold(PyObject *Py_UNUSED(module), PyObject *args)
{
	Py_buffer events, labels, tallies;
	long long label_count, series_count, apart;
	if (!PyArg_ParseTuple(args, "y*y*Ly*LL", &events, &labels, &label_count, &tallies,
			      &series_count, &apart))
		return NULL;
	struct calls calls = {0};
	struct tree tree = {
		.labels = labels.buf,
		.label_count = label_count,
		.series_count = series_count,
		.node_size = sizeof(struct node) + series_count * sizeof(int64_t),
	};
	size_t row = label_count * sizeof(int64_t);
	PyObject *result = NULL;
	if (label_count < 1 || label_count > MAX_LABELS || series_count < 0 ||
	    series_count > MAX_SERIES)
		invalid("too many labels or series");
	else if (holds_rows(&labels, row) && holds_rows(&tallies, sizeof(struct tally)) &&
		 pair_up(&calls, &events, labels.len / row) &&
		 merge(&tree, &calls, tallies.buf, tallies.len / sizeof(struct tally), apart) &&
		 !PyByteArray_Resize(tree.rows, tree.count * tree.node_size))
		result = Py_NewRef(tree.rows);
	Py_XDECREF(tree.rows);
	PyMem_Free(tree.slots);
	PyMem_Free(calls.partner);
	PyBuffer_Release(&events);
	PyBuffer_Release(&labels);
	PyBuffer_Release(&tallies);
	return result;
}

static PyMethodDef methods[] = {
	{"owners", owners, METH_VARARGS, NULL},
	{"outermost", outermost, METH_VARARGS, NULL},
	{"self_times", self_times, METH_VARARGS, NULL},
	{"fold", fold, METH_VARARGS, NULL},
	{0},
};

static struct PyModuleDef definition = {
	PyModuleDef_HEAD_INIT,
	.m_name = "_calls",
	.m_methods = methods,
};

PyMODINIT_FUNC PyInit__calls(void)
{
	return PyModuleDef_Init(&definition);
}
