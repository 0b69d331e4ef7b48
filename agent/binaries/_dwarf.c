/* The walks over debug information entries, which take pyelftools minutes in a large program. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <stdbool.h>

#define MAX_DEPTH 128

struct file {
    Py_buffer image;
    Elf *elf;
    Dwarf *dwarf;
};

typedef struct {
    PyObject_HEAD
    struct file own, shared; /* dwz moves what several files have in common into a shared one */
} Reader;

struct range {
    uint64_t start, end, entry;
};

/* The state of a walk. `found` is a list or a bytearray, and NULL once an exception is set. */
struct walk {
    PyObject *found;
    const char *name;
    Dwarf_Addr address;
    Dwarf_Off last;
};

enum next { OVER, INTO, STOP };

static enum next visit_children(Dwarf_Die *parent, enum next (*visit)(Dwarf_Die *, struct walk *),
                                struct walk *walk, int depth)
{
    Dwarf_Die die;
    if (depth == MAX_DEPTH || dwarf_child(parent, &die))
        return OVER;
    do {
        /* Entries are stored in the order of this walk; only a forged link leads back. */
        if (!walk->found || dwarf_dieoffset(&die) <= walk->last)
            return STOP;
        walk->last = dwarf_dieoffset(&die);
        enum next next = visit(&die, walk);
        if (next == STOP || (next == INTO && visit_children(&die, visit, walk, depth + 1) == STOP))
            return STOP;
    } while (!dwarf_siblingof(&die, &die));
    return OVER;
}

static void add(struct walk *walk, PyObject *item)
{
    if (!item || (walk->found && PyList_Append(walk->found, item)))
        Py_CLEAR(walk->found);
    Py_XDECREF(item);
}

static void add_ranges(struct walk *walk, Dwarf_Die *die)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; walk->found && (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
        if (!start || start >= end) /* the linker discarded this code */
            continue;
        struct range range = {start, end, dwarf_dieoffset(die)};
        Py_ssize_t size = PyByteArray_GET_SIZE(walk->found);
        if (PyByteArray_Resize(walk->found, size + sizeof range))
            Py_CLEAR(walk->found);
        else
            memcpy(PyByteArray_AS_STRING(walk->found) + size, &range, sizeof range);
    }
}

static int by_start(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static PyObject *sorted_ranges(PyObject *ranges)
{
    if (!ranges)
        return NULL;
    size_t count = PyByteArray_GET_SIZE(ranges) / sizeof(struct range);
    qsort(PyByteArray_AS_STRING(ranges), count, sizeof(struct range), by_start);
    Py_SETREF(ranges, PyBytes_FromObject(ranges));
    return ranges;
}

static const char *text(Dwarf_Die *die, int name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute)) ?: "";
}

static const char *mangled_name(Dwarf_Die *die)
{
    const char *name = text(die, DW_AT_linkage_name);
    if (!*name)
        name = text(die, DW_AT_MIPS_linkage_name);
    return *name ? name : text(die, DW_AT_name);
}

static PyObject *describe(Dwarf_Die *die)
{
    /* dwarf_decl_file takes file 0 for "none", though in DWARF 5 it is the unit's main file. */
    Dwarf_Attribute attribute;
    Dwarf_Word index, line = 0;
    Dwarf_Die unit;
    Dwarf_Files *files;
    Dwarf_Half version;
    const char *file = "", *directory = "";
    if (!dwarf_formudata(dwarf_attr_integrate(die, DW_AT_decl_file, &attribute), &index) &&
        dwarf_cu_die(attribute.cu, &unit, &version, NULL, NULL, NULL, NULL, NULL) &&
        (index || version >= 5) && !dwarf_getsrcfiles(&unit, &files, NULL)) {
        file = dwarf_filesrc(files, index, NULL, NULL) ?: "";
        directory = text(&unit, DW_AT_comp_dir);
    }
    dwarf_formudata(dwarf_attr_integrate(die, DW_AT_decl_line, &attribute), &line);
    return Py_BuildValue("yyyIK", mangled_name(die), directory, file, (unsigned)line,
                         dwarf_dieoffset(die));
}

static enum next visit_function(Dwarf_Die *die, struct walk *walk)
{
    int tag = dwarf_tag(die);
    if (tag == DW_TAG_subprogram)
        add_ranges(walk, die);
    return tag == DW_TAG_inlined_subroutine ? OVER : INTO;
}

static enum next visit_scope(Dwarf_Die *die, struct walk *walk)
{
    int tag = dwarf_tag(die);
    if (tag != DW_TAG_inlined_subroutine)
        return tag == DW_TAG_lexical_block ? INTO : OVER;
    if (dwarf_haspc(die, walk->address) != 1)
        return OVER;
    add(walk, describe(die));
    walk->name = ""; /* marks that this level has its answer */
    return STOP;
}

static enum next visit_inlined(Dwarf_Die *die, struct walk *walk)
{
    Dwarf_Addr base, start, end;
    if (dwarf_tag(die) == DW_TAG_inlined_subroutine &&
        dwarf_ranges(die, 0, &base, &start, &end) > 0) {
        const char *name = text(die, DW_AT_name);
        size_t length = strlen(walk->name);
        /* The name ends there, or goes on with type arguments in either kind of bracket. */
        if (start && !strncmp(name, walk->name, length) && strchr("<[", name[length]))
            add(walk, Py_BuildValue("yK", mangled_name(die), start));
    }
    return INTO;
}

static enum next visit_definition(Dwarf_Die *die, struct walk *walk)
{
    if (dwarf_tag(die) == DW_TAG_subprogram && !dwarf_hasattr(die, DW_AT_declaration))
        add(walk, PyBytes_FromString(mangled_name(die)));
    return dwarf_tag(die) == DW_TAG_namespace ? INTO : OVER;
}

static Dwarf_Die *entry_at(PyObject *self, unsigned long long offset, Dwarf_Die *die)
{
    return dwarf_offdie(((Reader *)self)->own.dwarf, offset, die);
}

static PyObject *units(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    /* Not from .debug_aranges, which clang leaves out. */
    struct walk walk = {.found = PyByteArray_FromStringAndSize(NULL, 0)};
    Dwarf *dwarf = ((Reader *)self)->own.dwarf;
    Dwarf_Off at = 0, next;
    Dwarf_Die unit;
    size_t header;
    for (; !dwarf_nextcu(dwarf, at, &next, &header, NULL, NULL, NULL) && next > at; at = next)
        if (entry_at(self, at + header, &unit) && dwarf_tag(&unit) == DW_TAG_compile_unit)
            add_ranges(&walk, &unit);
    return sorted_ranges(walk.found);
}

static PyObject *functions(PyObject *self, PyObject *args)
{
    unsigned long long offset;
    Dwarf_Die unit;
    if (!PyArg_ParseTuple(args, "K", &offset))
        return NULL;
    struct walk walk = {.found = PyByteArray_FromStringAndSize(NULL, 0)};
    if (entry_at(self, offset, &unit))
        visit_children(&unit, visit_function, &walk, 0);
    return sorted_ranges(walk.found);
}

static PyObject *scopes(PyObject *self, PyObject *args)
{
    unsigned long long offset, address;
    Dwarf_Die die;
    if (!PyArg_ParseTuple(args, "KK", &offset, &address))
        return NULL;
    struct walk walk = {.found = PyList_New(0), .address = address, .last = offset};
    if (entry_at(self, offset, &die))
        add(&walk, describe(&die));
    for (int depth = 0; depth < MAX_DEPTH && entry_at(self, walk.last, &die); depth++) {
        walk.name = NULL;
        visit_children(&die, visit_scope, &walk, 0);
        if (!walk.name)
            break;
    }
    return walk.found;
}

static PyObject *inlined(PyObject *self, PyObject *args)
{
    unsigned long long offset;
    Dwarf_Die unit;
    struct walk walk = {0};
    if (!PyArg_ParseTuple(args, "Ky", &offset, &walk.name))
        return NULL;
    walk.found = PyList_New(0);
    if (entry_at(self, offset, &unit))
        visit_children(&unit, visit_inlined, &walk, 0);
    return walk.found;
}

static PyObject *definitions(PyObject *self, PyObject *args)
{
    unsigned long long offset;
    Dwarf_Die unit;
    if (!PyArg_ParseTuple(args, "K", &offset))
        return NULL;
    struct walk walk = {.found = PyList_New(0)};
    if (entry_at(self, offset, &unit))
        visit_children(&unit, visit_definition, &walk, 0);
    return walk.found;
}

static PyObject *every_unit(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    struct walk walk = {.found = PyList_New(0)};
    Dwarf *dwarf = ((Reader *)self)->own.dwarf;
    Dwarf_Off at = 0, next;
    size_t header;
    for (; !dwarf_nextcu(dwarf, at, &next, &header, NULL, NULL, NULL) && next > at; at = next)
        add(&walk, PyLong_FromUnsignedLongLong(at + header));
    return walk.found;
}

static PyObject *statements(PyObject *self, PyObject *args)
{
    unsigned long long offset;
    const char *name;
    Dwarf_Die unit;
    Dwarf_Lines *lines;
    size_t count;
    if (!PyArg_ParseTuple(args, "Ky", &offset, &name))
        return NULL;
    struct walk walk = {.found = PyList_New(0)};
    if (!entry_at(self, offset, &unit) || dwarf_getsrclines(&unit, &lines, &count))
        return walk.found;
    const char *directory = text(&unit, DW_AT_comp_dir);
    for (size_t i = 0; i < count && walk.found; i++) {
        Dwarf_Line *row = dwarf_onesrcline(lines, i);
        const char *file = dwarf_linesrc(row, NULL, NULL);
        bool is_statement, is_end;
        Dwarf_Addr address;
        int line;
        if (file && !strcmp(basename(file), name) && !dwarf_lineno(row, &line) &&
            !dwarf_lineaddr(row, &address) && !dwarf_linebeginstatement(row, &is_statement) &&
            !dwarf_lineendsequence(row, &is_end) && is_statement && !is_end)
            add(&walk, Py_BuildValue("yyiK", directory, file, line, address));
    }
    return walk.found;
}

static void open_file(struct file *file)
{
    file->elf = elf_memory(file->image.buf, file->image.len);
    file->dwarf = file->elf ? dwarf_begin_elf(file->elf, DWARF_C_READ, NULL) : NULL;
}

static void close_file(struct file *file)
{
    dwarf_end(file->dwarf);
    elf_end(file->elf);
    PyBuffer_Release(&file->image);
}

static PyObject *reader_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    Reader *reader = (Reader *)type->tp_alloc(type, 0);
    if (!reader || !PyArg_ParseTuple(args, "y*y*", &reader->own.image, &reader->shared.image)) {
        Py_XDECREF(reader);
        return NULL;
    }
    open_file(&reader->own);
    open_file(&reader->shared);
    if (reader->own.dwarf && reader->shared.dwarf)
        dwarf_setalt(reader->own.dwarf, reader->shared.dwarf);
    return (PyObject *)reader;
}

static void reader_dealloc(PyObject *self)
{
    close_file(&((Reader *)self)->own);
    close_file(&((Reader *)self)->shared);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"units", units, METH_NOARGS, NULL},
    {"functions", functions, METH_VARARGS, NULL},
    {"scopes", scopes, METH_VARARGS, NULL},
    {"inlined", inlined, METH_VARARGS, NULL},
    {"definitions", definitions, METH_VARARGS, NULL},
    {"every_unit", every_unit, METH_NOARGS, NULL},
    {"statements", statements, METH_VARARGS, NULL},
    {0},
};

static PyTypeObject reader_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "_dwarf.Reader",
    .tp_basicsize = sizeof(Reader),
    .tp_new = reader_new,
    .tp_dealloc = reader_dealloc,
    .tp_methods = methods,
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_dwarf"};

PyMODINIT_FUNC PyInit__dwarf(void)
{
    elf_version(EV_CURRENT);
    PyObject *result = PyModule_Create(&module);
    if (result && PyModule_AddType(result, &reader_type))
        Py_CLEAR(result);
    return result;
}
