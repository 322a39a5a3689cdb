// Succeeds only if agent/shims/itt/itt_abi.h agrees with Intel's header, and with the handles that its
// library makes before a collector is loaded, whose types are in no public header.
#include <assert.h>
#include <ittnotify.h>
#include <string.h>

#include "itt/itt_abi.h"

#define SAME(ours, field, theirs, their_field) \
    static_assert(offsetof(struct ours, field) == offsetof(theirs, their_field), #field)
#define EQUAL(ours, theirs) static_assert((int)ours == (int)theirs, #ours)

static_assert(sizeof(struct itt_id) == sizeof(__itt_id), "id");
static_assert(sizeof(struct itt_clock) == sizeof(__itt_clock_domain), "clock");
SAME(itt_clock, info.frequency, __itt_clock_domain, info.clock_freq);
SAME(itt_clock, info.base, __itt_clock_domain, info.clock_base);
SAME(itt_clock, read, __itt_clock_domain, fn);
SAME(itt_clock, data, __itt_clock_domain, fn_data);
EQUAL(ITT_U64, __itt_metadata_u64);
EQUAL(ITT_S64, __itt_metadata_s64);
EQUAL(ITT_U32, __itt_metadata_u32);
EQUAL(ITT_S32, __itt_metadata_s32);
EQUAL(ITT_U16, __itt_metadata_u16);
EQUAL(ITT_S16, __itt_metadata_s16);
EQUAL(ITT_FLOAT, __itt_metadata_float);
EQUAL(ITT_DOUBLE, __itt_metadata_double);
EQUAL(ITT_SCOPE_TASK, __itt_scope_task);
EQUAL(ITT_COLLECT_HOST, __itt_collection_scope_host);
EQUAL(ITT_COLLECT_OFFLOAD, __itt_collection_scope_offload);

extern struct itt_client_handles __itt__ittapi_global;

int main(void) {
    void *domain = __itt_domain_create("domain"), *string = __itt_string_handle_create("string");
    __itt_counter handle = __itt_counter_create_typed("first", "owner", __itt_metadata_s32);
    struct itt_counter *first = (void *)handle;
    void *second = __itt_counter_create("second", NULL);
    assert(__itt__ittapi_global.domains == domain && __itt__ittapi_global.strings == string);
    assert(__itt__ittapi_global.counters == first && first->next == second);
    assert(!strcmp(first->name, "first") && !strcmp(first->domain, "owner") &&
           first->type == ITT_S32);
    assert(__itt_timestamp_none == UINT64_MAX);
}
