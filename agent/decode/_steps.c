/* _steps.pyi describes the function. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "../model/call_events.h"

/* Gives -1 with an exception set. */
static int64_t number_of(PyObject *numbers, PyObject *frame)
{
	PyObject *next = PyLong_FromSsize_t(PyDict_GET_SIZE(numbers));
	PyObject *found = next ? PyDict_SetDefault(numbers, frame, next) : NULL;
	int64_t number = found ? PyLong_AsLongLong(found) : -1;

	Py_XDECREF(next);
	return number;
}

static PyObject *between(PyObject *Py_UNUSED(module), PyObject *args)
{
	PyObject *old, *new, *numbers, *result;
	Py_ssize_t depth = 0;
	long long time;

	if (!PyArg_ParseTuple(args, "O!O!O!L", &PyTuple_Type, &old, &PyTuple_Type, &new, &PyDict_Type,
			      &numbers, &time))
		return NULL;
	Py_ssize_t before = PyTuple_GET_SIZE(old), after = PyTuple_GET_SIZE(new);

	for (; depth < Py_MIN(before, after); depth++) {
		int same = PyObject_RichCompareBool(PyTuple_GET_ITEM(old, depth),
						    PyTuple_GET_ITEM(new, depth), Py_EQ);

		if (same < 0)
			return NULL;
		if (!same)
			break;
	}
	result = PyBytes_FromStringAndSize(NULL, (before + after - 2 * depth) * sizeof(struct event));
	if (!result)
		return NULL;
	struct event *event = (struct event *)PyBytes_AS_STRING(result);

	for (Py_ssize_t i = depth; i < before; i++)
		*event++ = (struct event){time, LEAVE};
	for (Py_ssize_t i = depth; i < after; i++) {
		int64_t number = number_of(numbers, PyTuple_GET_ITEM(new, i));

		if (number < 0) {
			Py_DECREF(result);
			return NULL;
		}
		*event++ = (struct event){time, number << FLAG_BITS | ESTIMATED};
	}
	return Py_BuildValue("nN", depth, result);
}

static PyMethodDef methods[] = {{"between", between, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_steps", .m_methods = methods};

PyMODINIT_FUNC PyInit__steps(void)
{
	return PyModuleDef_Init(&definition);
}
