// The little of JNI and JVMTI that the agent uses, so that building it needs no JDK.
//
// tests/programs/jvmti_abi_check.c compares it with the real jvmti.h.
#pragma once
#include <stdint.h>

#define TOOL_INTERFACE_VERSION 0x30010000
#define TOOL_DISABLE 0
#define TOOL_ENABLE 1

enum tool_event { TOOL_METHOD_LOAD = 68, TOOL_METHOD_UNLOAD, TOOL_STUB_GENERATED };

struct java_vm {
    const struct java_vm_functions {
        void *unused[6];
        int32_t (*get_env)(struct java_vm *, void **env, int32_t version);
    } *call;
};

struct tool_capabilities {
    unsigned : 11;
    unsigned source_file_name : 1;
    unsigned line_numbers : 1;
    unsigned : 14;
    unsigned compiled_method_events : 1;
    unsigned : 4;
    unsigned unused[3];
};

// The bytecode that a piece of machine code was compiled from.
struct tool_code_location {
    const char *address;
    int64_t bytecode;
};

struct tool_line {
    int64_t first_bytecode;
    int32_t line;
};

struct tool;

struct tool_callbacks {
    void *unused[TOOL_METHOD_LOAD - 50];  // The first event has the number 50.
    void (*method_load)(struct tool *, void *method, int32_t size, const void *code,
                        int32_t location_count, const struct tool_code_location *locations,
                        const void *compile_info);
    void (*method_unload)(struct tool *, void *method, const void *code);
    void (*stub_generated)(struct tool *, const char *name, const void *code, int32_t size);
};

// Each function returns 0 on success. The comments give the numbers of the specification.
struct tool_functions {
    void *unused_1;
    int (*set_event_mode)(struct tool *, int mode, int event, void *thread, ...);  // 2
    void *unused_3[44];
    int (*deallocate)(struct tool *, void *memory);                                       // 47
    int (*class_signature)(struct tool *, void *type, char **signature, char **generic);  // 48
    void *unused_49;
    int (*source_file_name)(struct tool *, void *type, char **name);  // 50
    void *unused_51[13];
    int (*method_name)(struct tool *, void *method, char **name, char **signature,
                       char **generic);                                // 64
    int (*declaring_class)(struct tool *, void *method, void **type);  // 65
    void *unused_66[4];
    int (*line_table)(struct tool *, void *method, int32_t *count, struct tool_line **);  // 70
    void *unused_71[51];
    int (*set_callbacks)(struct tool *, const struct tool_callbacks *, int32_t size);  // 122
    int (*generate_events)(struct tool *, int event);                                  // 123
    void *unused_124[18];
    int (*add_capabilities)(struct tool *, const struct tool_capabilities *);  // 142
};

struct tool {
    const struct tool_functions *call;
};
