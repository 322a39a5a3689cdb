// NVTX's ranges with payloads, mixed with plain ones. It exits with 0 if it was told the right depths.
#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>
#include <unistd.h>

#define MESSAGE NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE
#define TYPE(name) NVTX_PAYLOAD_ENTRY_TYPE_##name
#define FIELD(name) NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_##name
#define PAYLOAD(schema, value) &(nvtxPayloadData_t){schema, sizeof value, &value}, 1
#define SCHEMA(name, ...) schema(name, (nvtxPayloadSchemaEntry_t[]){__VA_ARGS__, {0}})

static nvtxDomainHandle_t domain;

static uint64_t schema(const char *name, const nvtxPayloadSchemaEntry_t *entries) {
    nvtxPayloadSchemaAttr_t attributes = {FIELD(NAME) | FIELD(TYPE) | FIELD(ENTRIES), name,
                                          NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, 0, entries};
    return nvtxPayloadSchemaRegister(domain, &attributes);
}

int main(void) {
    domain = nvtxDomainCreateA("library");
    struct pointing {
        char rank;
        float sizes[2];
        const char *text;
    } pointing = {1, {2, 3}, "pointed"}, attached = {.text = "attached"};
    struct embedding {
        double skipped;
        char text[8], after;  // The text has no zero at its end.
    } embedding = {1, "embedded", '!'};
    nvtxStringHandle_t handle = nvtxDomainRegisterStringA(domain, "handle");
    int number = 7;
    uint64_t by_pointer =
        SCHEMA("unused", {0, TYPE(CHAR)},
               {NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE, TYPE(FLOAT), .arrayOrUnionDetail = 2},
               {MESSAGE, TYPE(CSTRING)});
    uint64_t by_offset = SCHEMA("unused", {MESSAGE, TYPE(CSTRING), .arrayOrUnionDetail = 8,
                                           .offset = offsetof(struct embedding, text)});
    uint64_t by_handle = SCHEMA("unused", {MESSAGE, TYPE(NVTX_REGISTERED_STRING_HANDLE)});
    uint64_t nameless = SCHEMA("nameless", {0, TYPE(INT)});

    nvtxEventAttributes_t named = {NVTX_VERSION, sizeof named, .messageType = NVTX_MESSAGE_TYPE_ASCII};
    named.message.ascii = "outer", nvtxDomainRangePushEx(domain, &named);
    int depth = nvtxRangePushPayload(domain, PAYLOAD(by_pointer, pointing));
    nvtxDomainRangePop(domain);
    named.message.ascii = "plain", nvtxDomainRangePushEx(domain, &named);
    depth += nvtxRangePopPayload(domain, PAYLOAD(nameless, number));
    nvtxRangeId_t range = nvtxRangeStartPayload(domain, PAYLOAD(by_offset, embedding));
    nvtxRangeEndPayload(domain, range, PAYLOAD(nameless, number));
    usleep(50000);
    nvtxDomainRangePop(domain);

    nvtxMarkPayload(domain, PAYLOAD(nameless, number));
    nvtxMarkPayload(domain, PAYLOAD(by_handle, handle));
    nvtxEventAttributes_t unnamed = {NVTX_VERSION, sizeof unnamed};
    nvtxPayloadData_t data = {by_pointer, sizeof attached, &attached};
    unnamed.payloadType = NVTX_PAYLOAD_TYPE_EXT, unnamed.reserved0 = 1;
    unnamed.payload.ullValue = (uintptr_t)&data, nvtxDomainMarkEx(domain, &unnamed);
    nvtxEventSubmit(domain, PAYLOAD(nameless, number));
    return depth != 2 || !nvtxDomainIsEnabled(domain);
}
