/* Walks a copy of a stack, frame by frame. Python finds each address's rule, once. */
#include "_unwind.h"

#define MAX_FRAMES 8192

enum step { STEPPED, OUTERMOST, STUCK };

struct range {
    unsigned long long start, end;
};

static bool is_in(struct range code, const struct machine *m)
{
    return code.start <= m->registers[IP] && m->registers[IP] < code.end;
}

static const struct rule *as_rule(PyObject *object)
{
    if (PyBytes_Check(object) && (size_t)PyBytes_GET_SIZE(object) >= sizeof(struct rule))
        return (const struct rule *)PyBytes_AS_STRING(object);
    PyErr_SetString(PyExc_TypeError, "not an unwind rule");
    return NULL;
}

static struct reader expression_of(const struct rule *rule, const struct place *place)
{
    return (struct reader){(const uint8_t *)(rule + 1) + place->value, 0, place->length, false};
}

static bool recover(const struct rule *rule, int number, const struct machine *m, uint64_t frame,
                    uint64_t *value)
{
    const struct place *place = &rule->registers[number];
    uint64_t address = frame + place->value;
    switch (place->how) {
    case SAME:
        *value = frame;
        return number == SP || (number != IP && get_register(m, number, value));
    case IS_OFFSET: *value = address; return true;
    case IN_REGISTER: return get_register(m, place->value, value);
    case IS_EXPRESSION: return evaluate(expression_of(rule, place), m, &frame, value);
    case AT_EXPRESSION:
        if (!evaluate(expression_of(rule, place), m, &frame, &address))
            return false;
        /* Once rbp is popped, GCC's expressions from it point into the caller's frame. */
        if (address >= frame && !rule->is_signal_frame && number != IP && number != SP)
            return get_register(m, number, value);
        /* fall through */
    case AT_OFFSET:
        /* GCC's tables do not mention an epilogue's pops: a slot below the stack pointer has
         * gone back into its register. */
        if (address < m->registers[SP] && number != IP && number != SP)
            return get_register(m, number, value);
        return load(m, address, 8, value);
    default: return false;
    }
}

static enum step step(const struct rule *rule, struct machine *m)
{
    if (rule->registers[IP].how == UNDEFINED)
        return OUTERMOST;
    uint64_t frame;
    if (rule->frame.how == IS_OFFSET && get_register(m, rule->frame.base, &frame))
        frame += rule->frame.value;
    else if (rule->frame.how != IS_EXPRESSION ||
             !evaluate(expression_of(rule, &rule->frame), m, NULL, &frame))
        return STUCK;
    struct machine caller = *m;
    caller.known = 0;
    for (int i = 0; i < REGISTERS; i++)
        caller.known |= recover(rule, i, m, frame, &caller.registers[i]) << i;
    if (!(caller.known >> SP & caller.known >> IP & 1) || !caller.registers[IP])
        return STUCK;
    /* A signal handler may have a stack of its own; vfork keeps its return address off it. */
    if (!rule->is_signal_frame &&
        (caller.registers[SP] < m->registers[SP] ||
         (caller.registers[SP] == m->registers[SP] && rule->registers[IP].how != IN_REGISTER)))
        return STUCK;
    *m = caller;
    return STEPPED;
}

static int append(PyObject *list, uint64_t value)
{
    PyObject *number = PyLong_FromUnsignedLongLong(value);
    int status = number ? PyList_Append(list, number) : -1;
    Py_XDECREF(number);
    return status;
}

/* Gives whether the outermost frame was reached, or -1 with an exception set. */
static int walk(struct machine *m, PyObject *interrupted, PyObject *calling, struct range stop,
                PyObject *addresses, PyObject *stack_pointers)
{
    enum step state = STEPPED;
    bool is_call = false;
    for (int depth = 0; state == STEPPED && depth < MAX_FRAMES && !is_in(stop, m); depth++) {
        PyObject *key = PyLong_FromUnsignedLongLong(m->registers[IP] - is_call);
        PyObject *found = key ? PyObject_GetItem(is_call ? calling : interrupted, key) : NULL;
        Py_XDECREF(key);
        if (!found)
            return -1;
        const struct rule *rule = PyBool_Check(found) ? NULL : as_rule(found);
        bool is_signal_frame = rule && rule->is_signal_frame;
        /* No call precedes the address that a signal handler returns to. */
        if ((rule || found == Py_True || (found == Py_False && !is_call)) &&
            !append(addresses, m->registers[IP] - (is_call && !is_signal_frame)))
            append(stack_pointers, m->registers[SP]);
        state = rule ? step(rule, m) : STUCK;
        is_call = !is_signal_frame;
        Py_DECREF(found);
        if (PyErr_Occurred())
            return -1;
    }
    return state == OUTERMOST;
}

/* Empty unless the walk has come to that code. A register that is not known is 0. */
static PyObject *registers_in(struct range stop, const struct machine *m)
{
    PyObject *list = PyList_New(0);
    for (int i = 0; list && is_in(stop, m) && i < REGISTERS; i++)
        if (append(list, m->known >> i & 1 ? m->registers[i] : 0))
            Py_CLEAR(list);
    return list;
}

/* Both unwind() and unwind_until(). */
static PyObject *unwind(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *registers, *interrupted, *calling, *result = NULL;
    Py_buffer memory;
    struct range stop = {0, 0};
    if (!PyArg_ParseTuple(args, "Oy*OO|(KK)", &registers, &memory, &interrupted, &calling,
                          &stop.start, &stop.end))
        return NULL;
    struct machine m = {.known = (1u << REGISTERS) - 1};
    for (int i = 0; i < REGISTERS && !PyErr_Occurred(); i++) {
        PyObject *value = PySequence_GetItem(registers, i);
        m.registers[i] = value ? PyLong_AsUnsignedLongLongMask(value) : 0;
        Py_XDECREF(value);
    }
    m.memory = memory.buf;
    m.memory_start = m.registers[SP];
    m.memory_size = memory.len;
    PyObject *addresses = PyList_New(0), *stack_pointers = PyList_New(0);
    int complete =
        PyErr_Occurred() ? -1 : walk(&m, interrupted, calling, stop, addresses, stack_pointers);
    if (complete >= 0)
        result = Py_BuildValue("NNN", PyList_AsTuple(addresses), PyList_AsTuple(stack_pointers),
                               PyBool_FromLong(complete));
    if (result && PyTuple_GET_SIZE(args) > 4)
        result = Py_BuildValue("NN", result, registers_in(stop, &m));
    Py_XDECREF(addresses);
    Py_XDECREF(stack_pointers);
    PyBuffer_Release(&memory);
    return result;
}

static PyObject *make_rule(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned char number;
    long long offset;
    PyObject *saved;
    int is_signal_frame;
    if (!PyArg_ParseTuple(args, "bLOp", &number, &offset, &saved, &is_signal_frame))
        return NULL;
    struct rule rule;
    memset(&rule, 0, sizeof rule);
    rule.frame = (struct place){.how = IS_OFFSET, .base = number, .value = offset};
    rule.registers[IP].how = UNDEFINED;
    rule.is_signal_frame = is_signal_frame;
    for (Py_ssize_t i = 0; !PyErr_Occurred() && i < PySequence_Size(saved); i++) {
        PyObject *pair = PySequence_GetItem(saved, i);
        if (pair && PyArg_ParseTuple(pair, "bL", &number, &offset) && number < REGISTERS)
            rule.registers[number] = (struct place){.how = AT_OFFSET, .value = offset};
        Py_XDECREF(pair);
    }
    return PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize((char *)&rule, sizeof rule);
}

static PyObject *frame_size(PyObject *Py_UNUSED(module), PyObject *object)
{
    const struct rule *rule = as_rule(object);
    if (!rule)
        return NULL;
    if (rule->frame.how != IS_OFFSET || rule->frame.base != SP || rule->frame.value < 8)
        Py_RETURN_NONE;
    return PyLong_FromLongLong(rule->frame.value - 8);
}

static PyMethodDef methods[] = {
    {"unwind", unwind, METH_VARARGS, NULL},
    {"unwind_until", unwind, METH_VARARGS, NULL},
    {"make_rule", make_rule, METH_VARARGS, NULL},
    {"frame_size", frame_size, METH_O, NULL},
    {0},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_unwind", .m_methods = methods};

PyMODINIT_FUNC PyInit__unwind(void)
{
    PyObject *result = PyModule_Create(&module);
    if (result && PyModule_AddType(result, &table_type))
        Py_CLEAR(result);
    return result;
}
