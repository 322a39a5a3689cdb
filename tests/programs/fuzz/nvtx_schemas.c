// NVTX's schemas and payloads. A message that is not behind a pointer must lie within its payload.
#include "cuda/nvtx_payloads.c"
#include "input.h"

static uint64_t any_size(void) { return below(4) ? below(64) : take_number(8); }

static void try_input(void) {
    struct nvx_type types[NVX_BASIC_TYPE_COUNT];
    for (int i = 0; i < NVX_BASIC_TYPE_COUNT; i++) types[i] = (struct nvx_type){i % 9, i % 5};
    types[0].size = NVX_BASIC_TYPE_COUNT, take(&types[1], sizeof *types);
    payloads_set_types(types);

    size_t count = below(6);
    struct nvx_entry *entries = calloc(count + 1, sizeof *entries);
    for (struct nvx_entry *entry = entries; entry < entries + count; entry++) {
        entry->flags = take_number(2), entry->type = below(96);
        entry->length = any_size(), entry->offset = any_size();
    }
    struct nvx_schema schema = {take_number(2), "name", below(4), 0, entries, count, 0, any_size(), 7};
    struct nvx_payload payload = {.schema = payloads_register(1, &schema)};
    payload.size = input_left, payload.data = input;

    struct nvtx_message message = payloads_message(1, &payload, 1);
    if (message.text && message.text != schemas->name && !schemas->is_pointer) {
        size_t offset = (const uint8_t *)message.text - input;
        size_t width = message.type == NVX_UNICODE ? sizeof(wchar_t) : 1;
        assert(message.type != NVX_REGISTERED);
        assert(offset < input_left && message.most <= (input_left - offset) / width);
    }
    free(entries), free(schemas->name), free(schemas), schemas = NULL;
}
