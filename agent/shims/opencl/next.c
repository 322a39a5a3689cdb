// Makes calls into the next layer, or into the loader: the program's calls, and the shim's own.
#include <stdlib.h>
#include <string.h>

#include "shim.h"

opencl_function next[CALL_COUNT];

static const struct {
    const char *name;
    uint8_t count, status;
} described[CALL_COUNT] = {
#define CALL(place, name, count, status) [AT_##name] = {#name, count, STATUS_##status},
#include "calls.h"
    EXTENSIONS
#undef CALL
};

static text_id name_ids[CALL_COUNT];

const char *call_text(enum call_number number) { return described[number].name; }

SELDOM static text_id name_call(enum call_number number) {
    text_id id = name_id(described[number].name);
    __atomic_store_n(&name_ids[number], id, __ATOMIC_RELAXED);
    return id;
}

text_id call_name(enum call_number number) {
    return __atomic_load_n(&name_ids[number], __ATOMIC_RELAXED) ?: name_call(number);
}

void pass_on(struct call *call) {
    enum status_place place = described[call->number].status;
    word *last = place == STATUS_LAST ? &call->a[described[call->number].count - 1] : NULL;
    call->status = 0;
    if (last && !*last) *last = (word)&call->status;
    call->start_ns = monotonic_ns();
    call->result = invoke(next[call->number], call->a);
    call->end_ns = monotonic_ns();
    if (place != STATUS_NONE) call->status = last ? *(int32_t *)*last : (int32_t)call->result;
}

char *ask_whole(enum call_number query, word object, word device, word what, size_t *size) {
    word a[MAX_ARGUMENTS] = {object, device}, *rest = a + (device ? 2 : 1);
    *size = 0;
    rest[0] = what, rest[3] = (word)size;
    if ((int32_t)invoke(next[query], a) || !*size) return NULL;
    char *answer = calloc(1, *size + 1);
    rest[1] = *size, rest[2] = (word)answer, rest[3] = 0;
    if (answer && !(int32_t)invoke(next[query], a)) return answer;
    free(answer);
    return NULL;
}

int is_of_platform(word device, const char *text) {
    word platform = 0;
    size_t size;
    if (ASK_FOR(clGetDeviceInfo, platform, device, OCL_DEVICE_PLATFORM)) return 0;
    char *name = ask_whole(AT_clGetPlatformInfo, platform, 0, OCL_PLATFORM_NAME, &size);
    int found = name && strstr(name, text);
    free(name);
    return found;
}
