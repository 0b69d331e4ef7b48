/* The branch records that pass from a decoder to the stack tracker. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

struct branch {
	int64_t time;
	uint64_t code; /* the target's function << FUNCTION_SHIFT | flags | kind */
	uint64_t source;
	uint64_t target;
};

enum {
	CALL,
	RETURN,
	JUMP,   /* recorded only when it changes the function */
	STOP,   /* tracing stopped at `source` */
	ERROR,  /* the thread ran on from `source`, but where is unknown */
	RESUME, /* the thread is next seen at `target` */
	KIND_MASK = 7,

	DIRECT = 1 << 3,   /* the target is fixed in the code, so it is no longjmp or catch */
	AT_START = 1 << 4, /* the target is its function's first instruction */
	/* What the target's function is for. */
	STUB = 1 << 5,     /* a PLT entry or a thunk */
	RESOLVER = 1 << 6, /* lazy binding, which ends by jumping to the real callee */
	SWITCH = 1 << 7,   /* leaves for another stack */
	SETJMP = 1 << 8,
	RETHROW = 1 << 9, /* its caller has cleaned up, and will not catch */
	FUNCTION_SHIFT = 10,
};

static inline bool in_kernel(uint64_t address)
{
	return address >> 63;
}

/* A growing array inside a bytearray, so that Python takes it over without a copy. */
struct vector {
	PyObject *bytes;
	char *data;
	size_t used, capacity; /* in bytes */
};

#define ITEMS(vector, type) ((type *)(vector).data)
#define COUNT(vector, type) ((Py_ssize_t)((vector).used / sizeof(type)))
#define APPEND(vector, type, ...) append(&(vector), &(type){__VA_ARGS__}, sizeof(type))

/* Returns false, with an exception set, when memory runs out. */
static inline bool append(struct vector *vector, const void *item, size_t size)
{
	if (vector->used + size > vector->capacity) {
		size_t capacity = vector->capacity + vector->capacity / 4 + 64 * size;
		if (!vector->bytes && !(vector->bytes = PyByteArray_FromStringAndSize(NULL, 0)))
			return false;
		if (PyByteArray_Resize(vector->bytes, capacity) < 0)
			return false;
		vector->data = PyByteArray_AS_STRING(vector->bytes);
		vector->capacity = capacity;
	}
	memcpy(vector->data + vector->used, item, size);
	vector->used += size;
	return true;
}

/* Hands over the bytearray, cut to size, and leaves the vector empty. */
static inline PyObject *take(struct vector *vector)
{
	struct vector taken = *vector;
	*vector = (struct vector){0};
	if (!taken.bytes)
		return PyByteArray_FromStringAndSize(NULL, 0);
	if (PyByteArray_Resize(taken.bytes, taken.used) < 0)
		Py_CLEAR(taken.bytes);
	return taken.bytes;
}
