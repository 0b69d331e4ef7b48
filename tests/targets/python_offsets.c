/* Prints, from an interpreter's own headers, what the agent and its BPF program take to be so. */
#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_context.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define SHOW(name, type, field) printf("%s %zu\n", name, offsetof(type, field))

int main(void)
{
	SHOW("interpreters", _PyRuntimeState, interpreters.head);
	SHOW("interpreter_next", PyInterpreterState, next);
	SHOW("interpreter_threads", PyInterpreterState, threads.head);
	SHOW("interpreter_collecting", PyInterpreterState, gc.collecting);
	SHOW("thread_next", PyThreadState, next);
	SHOW("thread_interpreter", PyThreadState, interp);
	SHOW("thread_id", PyThreadState, thread_id);
	SHOW("thread_context", PyThreadState, context);
	SHOW("frame_previous", _PyInterpreterFrame, previous);
	SHOW("frame_owner", _PyInterpreterFrame, owner);
	SHOW("code_file", PyCodeObject, co_filename);
	SHOW("code_name", PyCodeObject, co_qualname);
	SHOW("code_line", PyCodeObject, co_firstlineno);
	printf("ascii_text %zu\n", sizeof(PyASCIIObject));
	printf("compact_text %zu\n", sizeof(PyCompactUnicodeObject));
#if PY_MINOR_VERSION == 11
	SHOW("shared_gil", _PyRuntimeState, ceval.gil);
	SHOW("frame_is_entry", _PyInterpreterFrame, is_entry);
#else
	SHOW("interpreter_gil", PyInterpreterState, ceval.gil);
#endif
#if PY_MINOR_VERSION <= 12
	SHOW("thread_cframe", PyThreadState, cframe);
	SHOW("cframe_frame", _PyCFrame, current_frame);
	SHOW("cframe_previous", _PyCFrame, previous);
	SHOW("frame_code", _PyInterpreterFrame, f_code);
#else
	SHOW("thread_frame", PyThreadState, current_frame);
	SHOW("frame_code", _PyInterpreterFrame, f_executable);
#endif
	SHOW("PY_GIL_HOLDER", struct _gil_runtime_state, last_holder);
	SHOW("PY_GIL_LOCKED", struct _gil_runtime_state, locked);
	SHOW("PY_CONTEXT_ENTERED", PyContext, ctx_entered);
	SHOW("PY_TYPE", PyObject, ob_type);
	SHOW("PY_TYPE_NAME", PyTypeObject, tp_name);
	printf("PY_GIL_BYTES %zu\n", sizeof(struct _gil_runtime_state));
	printf("PY_STRING_LENGTH %zu\n", offsetof(PyASCIIObject, length) / 8);
	printf("PY_STRING_STATE %zu\n", offsetof(PyASCIIObject, state) / 8);
	printf("PY_ENTRY_OWNER %d\n", FRAME_OWNED_BY_FRAME_OBJECT + 1);
	return 0;
}
