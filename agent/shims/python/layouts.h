// Where each version of CPython keeps what the walker reads, on a 64-bit machine.
//
// tests/programs/python_layout.c prints these figures from a version's own headers.
#pragma once
#include <stdint.h>

enum {
    OBJECT_TYPE = 8,
    OBJECT_SIZE = 16,
    TYPE_NAME = 24,
    BYTES_DATA = 32,
    TEXT_STATE = 32,
    CELL_CONTENT = 16,
};

// A field that a version lacks is 0.
struct python_layout {
    uint16_t runtime_interpreters, interpreter_next, interpreter_threads;
    // From 3.13 on, _PyRuntime holds those three offsets, at these.
    uint16_t published_interpreters, published_next, published_threads;
    uint16_t thread_next, thread_pthread, thread_tid, thread_frame, thread_call;
    // A *call* is the record that each call of the evaluator keeps on the native stack.
    uint16_t call_previous, call_frame;
    uint16_t frame_previous, frame_code, frame_instruction, frame_locals, frame_entry, entry_value;
    uint16_t code_name, code_file, code_first_line, code_lines, code_arguments, code_variables;
    uint16_t code_instructions, code_bytes, code_version;
    uint16_t code_local_count, code_cells, code_cell_arguments;
    uint16_t tuple_items, ascii_text, wide_text;
    uint16_t type_dict, type_mro, dict_keys, function_code, function_name;
};

enum { OLDEST_PYTHON = 9, NEWEST_PYTHON = 14 };

static const struct python_layout python_layouts[NEWEST_PYTHON + 1] = {
    [9] = {
        .runtime_interpreters = 32, .interpreter_next = 0, .interpreter_threads = 8,
        .thread_next = 8, .thread_pthread = 176, .thread_frame = 24, .frame_previous = 24,
        .frame_code = 32, .frame_instruction = 104, .frame_locals = 360, .code_name = 112,
        .code_variables = 72, .type_dict = 264, .type_mro = 344, .dict_keys = 32,
        .function_code = 16, .function_name = 104, .code_lines = 120, .code_file = 104,
        .code_first_line = 40, .code_arguments = 16, .tuple_items = 24, .ascii_text = 48,
        .wide_text = 72,
        .code_bytes = 48, .code_local_count = 28, .code_cells = 88, .code_cell_arguments = 96,
    },
    [10] = {
        .runtime_interpreters = 32, .interpreter_next = 0, .interpreter_threads = 8,
        .thread_next = 8, .thread_pthread = 176, .thread_call = 48, .call_previous = 8,
        .thread_frame = 24, .frame_previous = 24, .frame_code = 32, .frame_instruction = 96,
        .frame_locals = 352, .code_name = 112, .code_variables = 72, .type_dict = 264,
        .type_mro = 344, .dict_keys = 32, .function_code = 48, .function_name = 40,
        .code_lines = 120, .code_file = 104, .code_first_line = 40, .code_arguments = 16,
        .tuple_items = 24, .ascii_text = 48, .wide_text = 72,
        .code_bytes = 48, .code_local_count = 28, .code_cells = 88, .code_cell_arguments = 96,
    },
    [11] = {
        .runtime_interpreters = 40, .interpreter_next = 0, .interpreter_threads = 16,
        .thread_next = 8, .thread_pthread = 152, .thread_call = 56, .call_previous = 16,
        .call_frame = 8, .thread_tid = 160, .frame_previous = 48, .frame_locals = 72,
        .code_name = 128, .code_variables = 96, .code_instructions = 184, .frame_code = 32,
        .frame_instruction = 56, .frame_entry = 68, .code_lines = 136, .code_file = 112,
        .code_first_line = 72, .code_arguments = 56, .tuple_items = 24, .ascii_text = 48,
        .wide_text = 72,
    },
    [12] = {
        .runtime_interpreters = 40, .interpreter_next = 0, .interpreter_threads = 72,
        .thread_next = 8, .thread_pthread = 136, .thread_call = 56, .call_previous = 8,
        .call_frame = 0, .thread_tid = 144, .frame_previous = 8, .frame_locals = 72,
        .code_name = 128, .code_variables = 96, .code_instructions = 192, .frame_code = 0,
        .frame_instruction = 56, .frame_entry = 70, .code_version = 92, .entry_value = 3,
        .code_lines = 136, .code_file = 112, .code_first_line = 68, .code_arguments = 52,
        .tuple_items = 24, .ascii_text = 40, .wide_text = 56,
    },
    [13] = {
        .published_interpreters = 40, .published_next = 64, .published_threads = 72,
        .thread_next = 8, .thread_pthread = 152, .thread_tid = 160, .frame_previous = 8,
        .frame_locals = 72, .code_name = 128, .code_variables = 96, .code_instructions = 200,
        .thread_frame = 72, .frame_code = 0, .frame_instruction = 56, .frame_entry = 70,
        .code_version = 92, .entry_value = 3, .code_lines = 136, .code_file = 112,
        .code_first_line = 68, .code_arguments = 52, .tuple_items = 24, .ascii_text = 40,
        .wide_text = 56,
    },
    [14] = {
        .published_interpreters = 40, .published_next = 64, .published_threads = 72,
        .thread_next = 8, .thread_pthread = 152, .thread_tid = 160, .frame_previous = 8,
        .frame_locals = 80, .code_name = 128, .code_variables = 96, .code_instructions = 208,
        .thread_frame = 72, .frame_code = 0, .frame_instruction = 56, .frame_entry = 74,
        .code_version = 92, .entry_value = 3, .code_lines = 136, .code_file = 112,
        .code_first_line = 68, .code_arguments = 52, .tuple_items = 32, .ascii_text = 40,
        .wide_text = 56,
    },
};
