// Prints the `struct python_layout` of the CPython whose headers it is compiled with.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define VALUE(name, value) printf(".%s = %d,\n", #name, (int)(value))
#define FIELD(name, type, field) VALUE(name, offsetof(type, field))

int main(void) {
#if PY_MINOR_VERSION >= 13
    FIELD(published_interpreters, _PyRuntimeState, debug_offsets.runtime_state.interpreters_head);
    FIELD(published_next, _PyRuntimeState, debug_offsets.interpreter_state.next);
    FIELD(published_threads, _PyRuntimeState, debug_offsets.interpreter_state.threads_head);
#else
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
#if PY_MINOR_VERSION >= 11
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#endif
#endif
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_pthread, PyThreadState, thread_id);
#if PY_MINOR_VERSION == 10
    FIELD(thread_call, PyThreadState, cframe);
    FIELD(call_previous, CFrame, previous);
#elif PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
    FIELD(thread_call, PyThreadState, cframe);
    FIELD(call_previous, _PyCFrame, previous);
    FIELD(call_frame, _PyCFrame, current_frame);
#endif

#if PY_MINOR_VERSION <= 10
    FIELD(thread_frame, PyThreadState, frame);
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
    FIELD(frame_locals, PyFrameObject, f_localsplus);
    FIELD(code_name, PyCodeObject, co_name);
    FIELD(code_variables, PyCodeObject, co_varnames);
    FIELD(code_bytes, PyCodeObject, co_code);
    FIELD(code_local_count, PyCodeObject, co_nlocals);
    FIELD(code_cells, PyCodeObject, co_cellvars);
    FIELD(code_cell_arguments, PyCodeObject, co_cell2arg);
    FIELD(type_dict, PyTypeObject, tp_dict);
    FIELD(type_mro, PyTypeObject, tp_mro);
    FIELD(dict_keys, PyDictObject, ma_keys);
    FIELD(function_code, PyFunctionObject, func_code);
    FIELD(function_name, PyFunctionObject, func_qualname);
#else
    FIELD(thread_tid, PyThreadState, native_thread_id);
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_locals, _PyInterpreterFrame, localsplus);
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_variables, PyCodeObject, co_localsplusnames);
    FIELD(code_instructions, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION >= 13
    FIELD(thread_frame, PyThreadState, current_frame);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#elif PY_MINOR_VERSION >= 11
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#endif
#if PY_MINOR_VERSION >= 12
    FIELD(frame_entry, _PyInterpreterFrame, owner);
    FIELD(code_version, PyCodeObject, co_version);
#elif PY_MINOR_VERSION == 11
    FIELD(frame_entry, _PyInterpreterFrame, is_entry);
#endif
#if PY_MINOR_VERSION >= 14
    VALUE(entry_value, FRAME_OWNED_BY_INTERPRETER);
#elif PY_MINOR_VERSION >= 12
    VALUE(entry_value, FRAME_OWNED_BY_CSTACK);
#endif
#if PY_MINOR_VERSION >= 10
    FIELD(code_lines, PyCodeObject, co_linetable);
#else
    FIELD(code_lines, PyCodeObject, co_lnotab);
#endif
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
    FIELD(code_arguments, PyCodeObject, co_argcount);
    FIELD(tuple_items, PyTupleObject, ob_item);
    VALUE(ascii_text, sizeof(PyASCIIObject));
    VALUE(wide_text, sizeof(PyCompactUnicodeObject));

    // These are the same in every version.
    FIELD(OBJECT_TYPE, PyObject, ob_type);
    FIELD(OBJECT_SIZE, PyVarObject, ob_size);
    FIELD(TYPE_NAME, PyTypeObject, tp_name);
    FIELD(BYTES_DATA, PyBytesObject, ob_sval);
    FIELD(TEXT_STATE, PyASCIIObject, state);
    FIELD(CELL_CONTENT, PyCellObject, ob_ref);
}
