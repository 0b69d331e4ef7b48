/* PERF_RECORD_SAMPLE, as linux/perf_event.h lays it out. _samples.pyi describes the functions. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include "../../arch/abi.h"

#define MAX_TIME (UINT64_C(1) << 62)
#define MOST_AT_ONCE 8192
#define BRANCH_COUNTERS (1 << 19)
#define BRANCH_HW_INDEX (1 << 17)
#define READ_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)
#define READ_PER_VALUE (PERF_FORMAT_ID | 1 << 4) /* and the count of lost samples */

/* As in events.py. */
struct layout {
	uint64_t sample_type, read_format, branch_sample_type;
	uint8_t register_count, keeps_registers, is_walked;
	int8_t register_places[REGISTERS]; /* by DWARF number; -1 for one that is not recorded */
} __attribute__((packed));

struct entry {
	int64_t offset;
	int32_t fd;
	uint16_t size, misc, event;
} __attribute__((packed));

/* A read past the end gives zero and sets `failed`. */
struct cursor {
	const uint8_t *at;
	uint64_t left;
	bool failed;
};

struct words {
	const uint8_t *start;
	uint64_t count;
};

struct sample {
	uint64_t ip, time, period, branch_index;
	int32_t pid, tid, cpu;
	struct words chain, branches, registers, memory; /* the last counts bytes */
};

static uint64_t word_at(const uint8_t *start, uint64_t index)
{
	uint64_t word;

	memcpy(&word, start + 8 * index, sizeof(word));
	return word;
}

static struct words skip(struct cursor *cursor, uint64_t count, uint64_t size)
{
	struct words words = {cursor->at, count};

	if (count > cursor->left / size) {
		cursor->failed = true;
		return (struct words){0};
	}
	cursor->at += count * size;
	cursor->left -= count * size;
	return words;
}

static uint64_t next(struct cursor *cursor, uint64_t is_present)
{
	struct words word = skip(cursor, !!is_present, 8);

	return word.count ? word_at(word.start, 0) : 0;
}

static void skip_counts(struct cursor *cursor, uint64_t format)
{
	uint64_t values = format & PERF_FORMAT_GROUP ? next(cursor, true) : 1;

	skip(cursor, __builtin_popcountll(format & READ_TIMES), 8);
	skip(cursor, values, 8 + 8 * __builtin_popcountll(format & READ_PER_VALUE));
}

static bool parse(struct sample *sample, const struct layout *layout, const uint8_t *body, size_t size)
{
	struct cursor all = {body, size, false}, *cursor = &all;
	uint64_t type = layout->sample_type, branch_type = layout->branch_sample_type, ids, count;

	*sample = (struct sample){.branch_index = -1};
	next(cursor, type & PERF_SAMPLE_IDENTIFIER);
	sample->ip = next(cursor, type & PERF_SAMPLE_IP);
	ids = next(cursor, type & PERF_SAMPLE_TID);
	sample->pid = ids;
	sample->tid = ids >> 32;
	sample->time = next(cursor, type & PERF_SAMPLE_TIME);
	next(cursor, type & PERF_SAMPLE_ADDR);
	next(cursor, type & PERF_SAMPLE_ID);
	next(cursor, type & PERF_SAMPLE_STREAM_ID);
	sample->cpu = next(cursor, type & PERF_SAMPLE_CPU);
	sample->period = next(cursor, type & PERF_SAMPLE_PERIOD);
	if (type & PERF_SAMPLE_READ)
		skip_counts(cursor, layout->read_format);
	sample->chain = skip(cursor, next(cursor, type & PERF_SAMPLE_CALLCHAIN), 8);
	if (type & PERF_SAMPLE_RAW) {
		uint32_t bytes = 0;
		struct words length = skip(cursor, 1, sizeof(bytes));

		if (length.count)
			memcpy(&bytes, length.start, sizeof(bytes));
		skip(cursor, bytes, 1);
	}
	if (type & PERF_SAMPLE_BRANCH_STACK) {
		count = next(cursor, true);
		uint64_t index = branch_type & BRANCH_HW_INDEX ? next(cursor, true) : UINT64_MAX;
		struct words branches = skip(cursor, count, branch_type & BRANCH_COUNTERS ? 32 : 24);

		/* Without call-stack mode the branches are a history, not a stack. */
		if (branch_type & PERF_SAMPLE_BRANCH_CALL_STACK) {
			sample->branches = branches;
			sample->branch_index = index;
		}
	}
	uint64_t abi = next(cursor, type & PERF_SAMPLE_REGS_USER);

	sample->registers = skip(cursor, abi ? layout->register_count : 0, 8);
	if (abi != PERF_SAMPLE_REGS_ABI_64 || !layout->keeps_registers)
		sample->registers.start = NULL;
	sample->memory = skip(cursor, next(cursor, type & PERF_SAMPLE_STACK_USER), 1);
	if ((count = next(cursor, sample->memory.count)) > sample->memory.count)
		return false;
	sample->memory.count = count;
	return !cursor->failed && sample->time < MAX_TIME && sample->period < MAX_TIME;
}

/* Gives -1 for a sample of no known event. All events have their id in the same place. */
static Py_ssize_t event_of(const Py_buffer *layouts, PyObject *by_id, const uint8_t *body, size_t size)
{
	const uint64_t before_id = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
	Py_ssize_t count = layouts->len / sizeof(struct layout);
	uint64_t type = count ? ((const struct layout *)layouts->buf)->sample_type : 0;
	struct cursor cursor = {body, size, false};

	if (count <= 1 || !(type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID)))
		return count ? 0 : -1;
	skip(&cursor, type & PERF_SAMPLE_IDENTIFIER ? 0 : __builtin_popcountll(type & before_id), 8);
	uint64_t id = next(&cursor, true);
	PyObject *key = PyLong_FromUnsignedLongLong(id);
	PyObject *found = key ? PyDict_GetItemWithError(by_id, key) : NULL;
	Py_ssize_t index = found ? PyLong_AsSsize_t(found) : id ? -1 : 0;

	Py_XDECREF(key);
	return cursor.failed || index >= count ? -1 : index;
}

static void note_latest(PyObject *latest, const struct sample *sample)
{
	PyObject *pair = Py_BuildValue("(ii)K", sample->pid, sample->tid, sample->time);

	if (pair)
		PyDict_SetItem(latest, PyTuple_GET_ITEM(pair, 0), PyTuple_GET_ITEM(pair, 1));
	Py_XDECREF(pair);
}

/* The GIL guards these. A read takes a record's body and the next one's header together. */
static uint8_t buffer[UINT16_MAX + 1];
static struct entry new_entries[MOST_AT_ONCE];
static uint64_t new_times[MOST_AT_ONCE];

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args)
{
	PyObject *by_id, *latest;
	Py_buffer layouts;
	long long position, end;
	Py_ssize_t count = 0, damaged = 0;
	struct perf_event_header header = {0};
	struct sample sample, previous = {0};
	int fd;

	if (!PyArg_ParseTuple(args, "iLLy*O!O!", &fd, &position, &end, &layouts, &PyDict_Type, &by_id,
			      &PyDict_Type, &latest))
		return NULL;
	ssize_t got = pread(fd, &header, sizeof(header), position);

	while (got >= (ssize_t)sizeof(header) && header.type == PERF_RECORD_SAMPLE &&
	       header.size >= sizeof(header) && header.size <= end - position &&
	       count + damaged < MOST_AT_ONCE && !PyErr_Occurred()) {
		struct entry entry = {position + sizeof(header), fd, header.size - sizeof(header),
				      header.misc, 0};

		if ((got = pread(fd, buffer, header.size, entry.offset)) < entry.size)
			break;
		Py_ssize_t event = event_of(&layouts, by_id, buffer, entry.size);

		if (event >= 0 && parse(&sample, (struct layout *)layouts.buf + event, buffer, entry.size)) {
			if (count && (previous.pid != sample.pid || previous.tid != sample.tid))
				note_latest(latest, &previous);
			previous = sample;
			entry.event = event;
			new_times[count] = sample.time;
			new_entries[count++] = entry;
		} else {
			damaged++;
		}
		position += header.size;
		got -= entry.size;
		memcpy(&header, buffer + entry.size, sizeof(header));
	}
	if (got < 0)
		PyErr_SetFromErrno(PyExc_OSError);
	if (count && !PyErr_Occurred())
		note_latest(latest, &previous);
	PyBuffer_Release(&layouts);
	if (PyErr_Occurred())
		return NULL;
	return Py_BuildValue("Ly#y#n", position, new_entries, count * sizeof(struct entry), new_times,
			     count * sizeof(uint64_t), damaged);
}

static PyObject *tuple_of(struct words words)
{
	PyObject *tuple = PyTuple_New(words.count);

	for (uint64_t i = 0; tuple && i < words.count; i++) {
		PyObject *number = PyLong_FromUnsignedLongLong(word_at(words.start, i));

		if (number)
			PyTuple_SET_ITEM(tuple, i, number);
		else
			Py_CLEAR(tuple);
	}
	return tuple;
}

static PyObject *pairs_of(struct words branches)
{
	PyObject *tuple = PyTuple_New(branches.count);

	for (uint64_t i = 0; tuple && i < branches.count; i++) {
		PyObject *pair = tuple_of((struct words){branches.start + 24 * i, 2});

		if (pair)
			PyTuple_SET_ITEM(tuple, i, pair);
		else
			Py_CLEAR(tuple);
	}
	return tuple;
}

/* A mark says whose addresses follow it. Those before the first are the user's. */
static void split(struct words chain, struct words *kernel, struct words *user)
{
	struct words ignored, *part = user;

	*kernel = *user = (struct words){chain.start, 0};
	for (uint64_t i = 0; i < chain.count; i++) {
		uint64_t word = word_at(chain.start, i);

		if (word < (uint64_t)PERF_CONTEXT_MAX) {
			part->count++;
			continue;
		}
		part = word == (uint64_t)PERF_CONTEXT_KERNEL ? kernel
		       : word == (uint64_t)PERF_CONTEXT_USER ? user
							     : &ignored;
		*part = (struct words){chain.start + 8 * (i + 1), 0};
	}
}

static PyObject *stack_of(const struct sample *sample, const struct layout *layout, uint16_t misc)
{
	uint64_t values[REGISTERS] = {0}, ip = sample->ip;
	struct words kernel, user, registers = {(uint8_t *)values, sample->registers.start ? REGISTERS : 0};
	int mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;

	split(sample->chain, &kernel, &user);
	for (uint64_t i = 0; i < registers.count; i++)
		if ((uint64_t)layout->register_places[i] < sample->registers.count)
			values[i] = word_at(sample->registers.start, layout->register_places[i]);
	if (mode == PERF_RECORD_MISC_KERNEL && !kernel.count)
		kernel = (struct words){(const uint8_t *)&sample->ip, 1};
	if (user.count)
		ip = word_at(user.start, 0);
	else if (values[IP] || mode != PERF_RECORD_MISC_USER)
		ip = values[IP];
	if (!layout->is_walked)
		user.count = 0;
	return Py_BuildValue("KNNNy#NL", ip, tuple_of(user), tuple_of(kernel), tuple_of(registers),
			     sample->memory.start, (Py_ssize_t)sample->memory.count,
			     pairs_of(sample->branches), (long long)sample->branch_index);
}

static PyObject *read_sample(PyObject *Py_UNUSED(module), PyObject *args)
{
	Py_buffer entries, layouts;
	PyObject *result = NULL;
	Py_ssize_t number;
	struct sample sample;

	if (!PyArg_ParseTuple(args, "y*ny*", &entries, &number, &layouts))
		return NULL;
	const struct entry *entry = entries.buf;
	const struct layout *layout = layouts.buf;

	if ((size_t)number >= entries.len / sizeof(*entry) ||
	    (entry += number)->event >= layouts.len / sizeof(*layout))
		PyErr_SetString(PyExc_IndexError, "no such sample");
	else if (pread(entry->fd, buffer, entry->size, entry->offset) != entry->size ||
		 !parse(&sample, layout += entry->event, buffer, entry->size))
		result = Py_NewRef(Py_None);
	else
		result = Py_BuildValue("H(KiiKi)N", entry->event, sample.time, sample.pid, sample.tid,
				       sample.period, sample.cpu, stack_of(&sample, layout, entry->misc));
	PyBuffer_Release(&entries);
	PyBuffer_Release(&layouts);
	return result;
}

static PyMethodDef methods[] = {
	{"scan", scan, METH_VARARGS, NULL},
	{"read", read_sample, METH_VARARGS, NULL},
	{0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_samples", .m_methods = methods};

PyMODINIT_FUNC PyInit__samples(void)
{
	PyObject *module = PyModule_Create(&definition);

	if (module && (PyModule_AddIntConstant(module, "ENTRY_BYTES", sizeof(struct entry)) ||
		       PyModule_AddIntConstant(module, "EVENT_AT", offsetof(struct entry, event))))
		Py_CLEAR(module);
	return module;
}
