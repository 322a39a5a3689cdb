// Succeeds only if agent/shims/java/jvmti_abi.h agrees with the JDK's headers.
#include <assert.h>
#include <jvmti.h>
#include <stddef.h>
#include <string.h>

#include "java/jvmti_abi.h"

#define SAME(ours, field, theirs, their_field)                                                \
    static_assert(offsetof(struct ours, field) == offsetof(theirs, their_field) &&            \
                      sizeof((struct ours *)0)->field == sizeof((theirs *)0)->their_field,    \
                  #field)
#define FUNCTION(field, theirs) SAME(tool_functions, field, struct jvmtiInterface_1_, theirs)
#define EQUAL(ours, theirs) static_assert((long)ours == (long)theirs, #ours)
#define SAME_CAPABILITY(ours, theirs)                                                   \
    assert(!memcmp(&(struct tool_capabilities){.ours = 1}, &(jvmtiCapabilities){.theirs = 1}, \
                   sizeof(jvmtiCapabilities)))

EQUAL(TOOL_INTERFACE_VERSION, JVMTI_VERSION_1_0);
EQUAL(TOOL_DISABLE, JVMTI_DISABLE);
EQUAL(TOOL_ENABLE, JVMTI_ENABLE);
EQUAL(TOOL_METHOD_LOAD, JVMTI_EVENT_COMPILED_METHOD_LOAD);
EQUAL(TOOL_METHOD_UNLOAD, JVMTI_EVENT_COMPILED_METHOD_UNLOAD);
EQUAL(TOOL_STUB_GENERATED, JVMTI_EVENT_DYNAMIC_CODE_GENERATED);
EQUAL(sizeof(struct tool_capabilities), sizeof(jvmtiCapabilities));
EQUAL(sizeof(struct tool_code_location), sizeof(jvmtiAddrLocationMap));
EQUAL(sizeof(struct tool_line), sizeof(jvmtiLineNumberEntry));
SAME(java_vm_functions, get_env, struct JNIInvokeInterface_, GetEnv);
SAME(tool_code_location, address, jvmtiAddrLocationMap, start_address);
SAME(tool_code_location, bytecode, jvmtiAddrLocationMap, location);
SAME(tool_line, first_bytecode, jvmtiLineNumberEntry, start_location);
SAME(tool_line, line, jvmtiLineNumberEntry, line_number);
SAME(tool_callbacks, method_load, jvmtiEventCallbacks, CompiledMethodLoad);
SAME(tool_callbacks, method_unload, jvmtiEventCallbacks, CompiledMethodUnload);
SAME(tool_callbacks, stub_generated, jvmtiEventCallbacks, DynamicCodeGenerated);
FUNCTION(set_event_mode, SetEventNotificationMode);
FUNCTION(deallocate, Deallocate);
FUNCTION(class_signature, GetClassSignature);
FUNCTION(source_file_name, GetSourceFileName);
FUNCTION(method_name, GetMethodName);
FUNCTION(declaring_class, GetMethodDeclaringClass);
FUNCTION(line_table, GetLineNumberTable);
FUNCTION(set_callbacks, SetEventCallbacks);
FUNCTION(generate_events, GenerateEvents);
FUNCTION(add_capabilities, AddCapabilities);

int main(void) {
    SAME_CAPABILITY(source_file_name, can_get_source_file_name);
    SAME_CAPABILITY(line_numbers, can_get_line_numbers);
    SAME_CAPABILITY(compiled_method_events, can_generate_compiled_method_load_events);
}
