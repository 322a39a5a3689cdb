// Compiles only if the collector's own declarations match Intel's headers.
#include <ittnotify.h>
#include <jitprofiling.h>

#include "itt/intel_abi.h"

#define SAME(ours, our_field, theirs, their_field) \
    _Static_assert(offsetof(struct ours, our_field) == offsetof(theirs, their_field), #our_field)

_Static_assert(sizeof(struct itt_domain) == sizeof(__itt_domain), "domain");
_Static_assert(sizeof(struct itt_string) == sizeof(__itt_string_handle), "string");
_Static_assert(sizeof(struct itt_section) == sizeof(__itt_section_info), "section");
SAME(itt_section, type, __itt_section_info, type);
SAME(itt_section, flags, __itt_section_info, flags);
SAME(itt_section, address, __itt_section_info, start_addr);
SAME(itt_section, size, __itt_section_info, size);
SAME(itt_section, file_offset, __itt_section_info, file_offset);
SAME(itt_module, object, __itt_module_object, module_buffer);
SAME(itt_module, object_size, __itt_module_object, module_size);
SAME(itt_module, sections, __itt_module_object, section_array);
SAME(itt_module, section_count, __itt_module_object, section_number);
SAME(ijit_method, name, iJIT_Method_Load, method_name);
SAME(ijit_method, address, iJIT_Method_Load, method_load_address);
SAME(ijit_method, size, iJIT_Method_Load, method_size);
SAME(ijit_method, line_count, iJIT_Method_Load, line_number_size);
SAME(ijit_method, lines, iJIT_Method_Load, line_number_table);
SAME(ijit_method, v1.source_file, iJIT_Method_Load, source_file_name);
SAME(ijit_method, v2.source_file, iJIT_Method_Load_V2, source_file_name);
SAME(ijit_method, v2.source_file, iJIT_Method_Load_V3, source_file_name);
_Static_assert((int)ITT_SECTION_TEXT == itt_section_type_text, "text");
_Static_assert(ITT_SECTION_EXECUTABLE == __itt_section_exec, "executable");
_Static_assert((int)IJIT_LOAD == iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED, "load");
_Static_assert((int)IJIT_UNLOAD == iJVM_EVENT_TYPE_METHOD_UNLOAD_START, "unload");
_Static_assert((int)IJIT_UPDATE == iJVM_EVENT_TYPE_METHOD_UPDATE, "update");
_Static_assert((int)IJIT_LOAD_V2 == iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED_V2, "load 2");
_Static_assert((int)IJIT_LOAD_V3 == iJVM_EVENT_TYPE_METHOD_LOAD_FINISHED_V3, "load 3");

int main(void) { return 0; }
