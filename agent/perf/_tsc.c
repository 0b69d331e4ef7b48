/* The time-stamp counter, which Python cannot read. */
#include <Python.h>
#include <stdint.h>
#include <time.h>

#ifdef __x86_64__
#include <x86intrin.h>

static uint64_t read_tsc(void)
{
	_mm_lfence();
	uint64_t tsc = __rdtsc();
	_mm_lfence();
	return tsc;
}

static PyObject *read_clocks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
	unsigned long long tsc = 0, time = 0;
	uint64_t narrowest = UINT64_MAX;

	/* An interrupt between the readings spoils an attempt, so keep the tightest. */
	for (int attempt = 0; attempt < 16; attempt++) {
		struct timespec now;
		uint64_t before = read_tsc();
		clock_gettime(CLOCK_MONOTONIC, &now);
		uint64_t width = read_tsc() - before;

		if (width < narrowest) {
			narrowest = width;
			tsc = before + width / 2;
			time = now.tv_sec * 1000000000ull + now.tv_nsec;
		}
	}
	return Py_BuildValue("KK", tsc, time);
}
#else
static PyObject *read_clocks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments))
{
	return PyErr_Format(PyExc_NotImplementedError, "only x86-64 has a TSC");
}
#endif

static PyMethodDef methods[] = {
	{"read_clocks", read_clocks, METH_NOARGS, NULL},
	{NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {
	PyModuleDef_HEAD_INIT,
	.m_name = "_tsc",
	.m_methods = methods,
};

PyMODINIT_FUNC PyInit__tsc(void)
{
	return PyModuleDef_Init(&module);
}
