// The JVMTI agent. It writes to the code log what a JVM compiles and frees.
//
// It asks for no capability that changes how methods are compiled.
// symbols/jit/java.py reads the records.
#include <stdlib.h>
#include <string.h>

#include "jvmti_abi.h"
#include "log/code_log.h"

// Kinds of record, beside those of code_log.h.
enum { LOG_JAVA_LOAD = 16, LOG_JAVA_UNLOAD };

// Starts a LOG_JAVA_LOAD. The lines, the four texts and the code follow. A stub has only a name.
// A LOG_JAVA_UNLOAD holds only the address.
struct log_java_code {
    uint64_t address;
    uint32_t size, line_count, text_sizes[4];
};

enum text { CLASS, NAME, SIGNATURE, FILE_NAME, TEXT_COUNT };

// The code from the previous row's end up to this row's belongs to this line.
struct line_row {
    uint32_t end, line;
};

static void set_events(struct tool *tool, int mode) {
    for (int event = TOOL_METHOD_LOAD; event <= TOOL_STUB_GENERATED; event++)
        tool->call->set_event_mode(tool, mode, event, NULL);
}

// Switches the events off if the JVM has outlived its session, and returns whether it has. Only a
// method's load does this, because HotSpot may hold its own locks during the other events.
static int stop_if_closed(struct tool *tool) {
    if (!log_is_closed()) return 0;
    set_events(tool, TOOL_DISABLE);
    return 1;
}

static void announce(const void *code, int32_t size, char *const texts[TEXT_COUNT],
                     const struct line_row *rows, uint32_t row_count) {
    if (!code || size <= 0) return;
    struct log_java_code fields = {(uintptr_t)code, size, row_count, {0}};
    struct log_part parts[TEXT_COUNT + 3] = {
        {&fields, sizeof fields},
        {rows, row_count * sizeof *rows},
    };
    for (int i = 0; i < TEXT_COUNT; i++) {
        fields.text_sizes[i] = texts[i] ? strlen(texts[i]) : 0;
        parts[2 + i] = (struct log_part){texts[i], fields.text_sizes[i]};
    }
    parts[2 + TEXT_COUNT] = (struct log_part){code, size};
    log_write((enum log_kind)LOG_JAVA_LOAD, parts, TEXT_COUNT + 3);
}

// Returns the line of a bytecode, or 0. A class file may list its lines in any order.
static uint32_t line_of(int64_t bytecode, const struct tool_line *lines, int32_t count) {
    struct tool_line nearest = {.first_bytecode = -1};
    if (bytecode < 0) bytecode = 0;  // The code that enters the method.
    for (int32_t i = 0; i < count; i++)
        if (lines[i].first_bytecode <= bytecode && lines[i].first_bytecode > nearest.first_bytecode)
            nearest = lines[i];
    return nearest.line;
}

// Fills `rows`, which has room for one row for each location, and returns how many it used.
// HotSpot gives the address at which a location's code ends, and counts inlined code to its call.
static uint32_t find_lines(struct tool *tool, void *method, const char *code,
                           const struct tool_code_location *locations, int32_t location_count,
                           struct line_row *rows) {
    struct tool_line *lines;
    int32_t line_count;
    if (tool->call->line_table(tool, method, &line_count, &lines)) return 0;
    uint32_t used = 0;
    for (int32_t i = 0; i < location_count; i++) {
        uint32_t line = line_of(locations[i].bytecode, lines, line_count);
        if (!used || rows[used - 1].line != line) used++;
        rows[used - 1] = (struct line_row){locations[i].address - code, line};
    }
    tool->call->deallocate(tool, lines);
    return used;
}

static void method_load(struct tool *tool, void *method, int32_t size, const void *code,
                        int32_t location_count, const struct tool_code_location *locations,
                        const void *compile_info) {
    (void)compile_info;
    if (stop_if_closed(tool)) return;
    char *texts[TEXT_COUNT] = {0};
    void *type;
    if (tool->call->method_name(tool, method, &texts[NAME], &texts[SIGNATURE], NULL)) return;
    if (!tool->call->declaring_class(tool, method, &type)) {
        tool->call->class_signature(tool, type, &texts[CLASS], NULL);
        tool->call->source_file_name(tool, type, &texts[FILE_NAME]);
    }
    struct line_row *rows = NULL;
    if (texts[FILE_NAME] && locations && location_count > 0)
        rows = malloc(location_count * sizeof *rows);
    uint32_t row_count = rows ? find_lines(tool, method, code, locations, location_count, rows) : 0;
    announce(code, size, texts, rows, row_count);
    free(rows);
    for (int i = 0; i < TEXT_COUNT; i++) tool->call->deallocate(tool, texts[i]);
}

static void method_unload(struct tool *tool, void *method, const void *code) {
    (void)tool, (void)method;
    if (log_is_closed()) return;
    uint64_t address = (uintptr_t)code;
    log_write((enum log_kind)LOG_JAVA_UNLOAD, &(struct log_part){&address, sizeof address}, 1);
}

// The interpreter is one of these stubs.
static void stub_generated(struct tool *tool, const char *name, const void *code, int32_t size) {
    (void)tool;
    if (log_is_closed()) return;
    announce(code, size, (char *[TEXT_COUNT]){[NAME] = (char *)name}, NULL, 0);
}

// Returns 1 if the JVM is not ready yet. If `is_late`, it may have compiled code already.
EXPORT int cardprof_start_jvmti(struct java_vm *vm, int is_late) {
    static int is_started;  // A recording within a recording names the agent twice.
    struct tool *tool;
    if (is_started) return 0;
    if (vm->call->get_env(vm, (void **)&tool, TOOL_INTERFACE_VERSION)) return 1;
    is_started = 1;
    log_open();
    tool->call->add_capabilities(tool, &(struct tool_capabilities){.compiled_method_events = 1});
    tool->call->add_capabilities(
        tool, &(struct tool_capabilities){.source_file_name = 1, .line_numbers = 1});
    struct tool_callbacks callbacks = {
        .method_load = method_load,
        .method_unload = method_unload,
        .stub_generated = stub_generated,
    };
    tool->call->set_callbacks(tool, &callbacks, sizeof callbacks);
    set_events(tool, TOOL_ENABLE);
    if (is_late) {
        tool->call->generate_events(tool, TOOL_STUB_GENERATED);
        tool->call->generate_events(tool, TOOL_METHOD_LOAD);
    }
    return 0;
}
