/* Searches a whole program for the branches to one address, and for code that takes it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

static PyObject *find_branches(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer code;
    unsigned long long target;
    Py_ssize_t limit;
    if (!PyArg_ParseTuple(args, "y*Kn", &code, &target, &limit))
        return NULL;
    const uint8_t *bytes = code.buf;
    PyObject *found = PyList_New(0);
    for (Py_ssize_t end = 5; found && end <= code.len; end++) {
        int32_t distance;
        memcpy(&distance, bytes + end - 4, 4);
        if ((uint64_t)end + distance != target)
            continue;
        uint8_t opcode = bytes[end - 5];
        bool is_conditional = end > 5 && bytes[end - 6] == 0x0f && opcode >> 4 == 8;
        bool is_lea = end > 6 && bytes[end - 6] == 0x8d && (opcode & 0xc7) == 5;
        if (!is_conditional && !is_lea && opcode != 0xe8 && opcode != 0xe9)
            continue;
        if (PyList_GET_SIZE(found) == limit)
            break;
        PyObject *offset = PyLong_FromSsize_t(end - 5 - is_conditional - 2 * is_lea);
        if (!offset || PyList_Append(found, offset))
            Py_CLEAR(found);
        Py_XDECREF(offset);
    }
    PyBuffer_Release(&code);
    return found;
}

static PyMethodDef methods[] = {{"find_branches", find_branches, METH_VARARGS, NULL}, {0}};

static PyModuleDef module = {
    PyModuleDef_HEAD_INIT, .m_name = "_branches", .m_methods = methods};

PyMODINIT_FUNC PyInit__branches(void)
{
    return PyModule_Create(&module);
}
