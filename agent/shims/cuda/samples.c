// Samples the program counters of each CUDA context, and writes them and their cubins to the log.
#include "samples.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "library.h"

#define PERIOD_VARIABLE "CARDPROF_GPU_PERIOD"  // See common/nvidia/cupti.py.
#define MOST_STALLS 256
#define MOST_CONTEXTS 256
#define PROFILED_SLOTS 8192
#define PCS_A_READ 4096
#define PCS_AT_THE_END 32768  // What CUPTI still holds then is lost if it does not fit.
#define HARDWARE_BUFFER_BYTES (64 << 20)
#define SCRATCH_BYTES (4 << 20)
#define STALL_PREFIX "smsp__pcsamp_warps_issue_stalled_"

// `request(Name, context, arguments...)` calls cuptiPCSamplingName.
#define request(name, context, ...)                                               \
    cupti.PCSampling##name(&(struct nv_pc_request){                               \
        offsetof(struct nv_pc_request, arguments) +                               \
            sizeof((uintptr_t[]){0, __VA_ARGS__}) - sizeof(uintptr_t),            \
        NULL, context, {__VA_ARGS__}})

struct sampled {
    struct sampled *next;
    void *context;
    int reservation, has_failed;
    uint32_t device, stall_count, stall_indexes[MOST_STALLS];
    text_id stall_names[MOST_STALLS];
    struct nv_pcs held;  // CUPTI fills this by itself, when a module is replaced and at the end.
    struct nv_pcs read;
};

struct cubin {
    struct cubin *next;
    uint64_t crc;
    text_id content;
    uint32_t generation;  // In which `content` was logged.
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sampled *all;
static struct cubin *cubins;  // Only ever added to, at its head.
static void *contexts[MOST_CONTEXTS];
static size_t context_count;
static uint32_t period_log2;
static uint32_t profiled[PROFILED_SLOTS];  // One more than the ids of modules that have been kept.
static int is_sampling;

static struct cubin *find_cubin(uint64_t crc) {
    struct cubin *cubin = __atomic_load_n(&cubins, __ATOMIC_ACQUIRE);
    while (cubin && cubin->crc != crc) cubin = cubin->next;
    return cubin;
}

// Returns a text by which the host can recognise a copy of a cubin that found no room in the log.
// See vendors/nvidia/cubins.py.
static text_id checksum(const struct nv_module *module) {
    uint32_t table[256], crc = ~0u;
    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320 : 0);
    }
    for (size_t i = 0; i < module->size; i++)
        crc = crc >> 8 ^ table[(uint8_t)(crc ^ module->cubin[i])];
    char text[64];
    snprintf(text, sizeof text, "crc32:%zu:%08x", module->size, ~crc);
    return name_id(text);
}

static void keep_cubin(const struct nv_module *module) {
    struct nv_crc_request asked = {sizeof asked, module->size, module->cubin, 0};
    if (cupti.GetCubinCrc(&asked)) return;
    struct cubin *known = find_cubin(asked.crc), *cubin = known ?: calloc(1, sizeof *cubin);
    if (!cubin || cubin->generation == trace_generation) return;
    cubin->content = text_once(module->cubin, module->size) ?: checksum(module);
    cubin->crc = asked.crc, cubin->generation = trace_generation;
    while (!known && !__atomic_compare_exchange_n(&cubins, &cubin->next, cubin, 0, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {
    }
}

static void tally(enum sample_fate fate, uint64_t count, uint64_t now_ns) {
    if (!count) return;
    trace_event((struct trace_event){.kind = EVENT_SAMPLED, .type = fate, .monotonic_ns = now_ns,
                                     .value = count, .detail = period_log2});
}

static void write_out(const struct sampled *sampled, struct nv_pcs *pcs, uint64_t now_ns) {
    struct trace_samples samples = {.read_ns = now_ns, .device = sampled->device};
    for (struct nv_pc *pc = pcs->pcs, *last = NULL; pc < pcs->pcs + pcs->count; last = pc++) {
        if (!last || pc->cubin_crc != last->cubin_crc) {
            struct cubin *cubin = find_cubin(pc->cubin_crc);
            samples.binary = cubin && cubin->generation == trace_generation ? cubin->content : 0;
        }
        if (!last || pc->function != last->function) samples.function = name_id(pc->function);
        samples.offset = pc->offset;
        for (struct nv_stall *stall = pc->stalls; stall < pc->stalls + pc->stall_count; stall++) {
            samples.stall = stall->index < MOST_STALLS ? sampled->stall_names[stall->index] : 0;
            if (samples.stall && (samples.count = stall->samples)) trace_samples(&samples);
        }
    }
    tally(SAMPLES_TAKEN, pcs->taken, now_ns);
    tally(SAMPLES_DROPPED, pcs->dropped, now_ns);
    tally(SAMPLES_WITHOUT_ADDRESS, pcs->without_address, now_ns);
}

static void read_all(struct sampled *sampled) {
    struct nv_pcs *pcs = &sampled->read;
    uint64_t now_ns = monotonic_ns();
    do {
        pcs->count = pcs->remaining = pcs->taken = pcs->dropped = pcs->without_address = 0;
        uint32_t status = request(GetData, sampled->context, (uintptr_t)pcs);
        if (status && !sampled->has_failed++)
            status == NV_OUT_OF_MEMORY ? tally(SAMPLES_OVERFLOWED, 1, now_ns)
                                       : report_problem(PROBLEM_SAMPLING, status, NULL);
        if (status) return;
        write_out(sampled, pcs, now_ns);
    } while (pcs->count && (pcs->remaining || sampled->held.count));
}

// Allocates a buffer for CUPTI, and returns whether it could.
// Pages are backed only as CUPTI fills them.
static int make_room(struct nv_pcs *pcs, size_t room, size_t stall_count) {
    *pcs = (struct nv_pcs){.size = sizeof *pcs, .room = room};
    if (!(pcs->pcs = calloc(room, sizeof *pcs->pcs + stall_count * sizeof(struct nv_stall))))
        return 0;
    struct nv_stall *stalls = (struct nv_stall *)(pcs->pcs + room);
    for (size_t i = 0; i < room; i++)
        pcs->pcs[i] = (struct nv_pc){.size = sizeof *pcs->pcs, .stalls = stalls + i * stall_count};
    return 1;
}

// Chooses the stall reasons to sample, and returns CUPTI's status. The "not issued" ones are left
// out, because they count some of the same samples again.
static uint32_t choose_stalls(struct sampled *sampled) {
    static char texts[MOST_STALLS][NV_STALL_NAME_BYTES];
    char *names[MOST_STALLS];
    uint32_t indexes[MOST_STALLS];
    size_t count = 0;
    for (size_t i = 0; i < MOST_STALLS; i++) names[i] = texts[i];
    uint32_t status = request(GetNumStallReasons, sampled->context, (uintptr_t)&count);
    if (status || !count || count > MOST_STALLS) return status ?: NV_UNKNOWN;
    status =
        request(GetStallReasons, sampled->context, count, (uintptr_t)indexes, (uintptr_t)names);
    for (size_t i = 0; i < count && !status; i++) {
        if (strncmp(names[i], STALL_PREFIX, strlen(STALL_PREFIX)) ||
            strstr(names[i], "_not_issued") || indexes[i] >= MOST_STALLS)
            continue;
        sampled->stall_names[indexes[i]] = name_id(names[i] + strlen(STALL_PREFIX));
        sampled->stall_indexes[sampled->stall_count++] = indexes[i];
    }
    return status;
}

static uint32_t configure(struct sampled *sampled) {
    uint32_t status = choose_stalls(sampled);
    if (status) return status;
    if (!make_room(&sampled->held, PCS_AT_THE_END, sampled->stall_count) ||
        !make_room(&sampled->read, PCS_A_READ, sampled->stall_count))
        return NV_OUT_OF_MEMORY;
    struct nv_pc_attribute attributes[] = {
        {NV_PC_PERIOD, 0, {period_log2}},
        {NV_PC_STALLS, 0, {sampled->stall_count, (uintptr_t)sampled->stall_indexes}},
        {NV_PC_SCRATCH, 0, {SCRATCH_BYTES}},
        {NV_PC_HARDWARE, 0, {HARDWARE_BUFFER_BYTES}},
        {NV_PC_MODE, 0, {NV_PC_CONTINUOUS}},
        {NV_PC_BUFFER, 0, {(uintptr_t)&sampled->held}},
    };
    return request(SetConfigurationAttribute, sampled->context,
                   sizeof attributes / sizeof *attributes, (uintptr_t)attributes);
}

static void release(struct sampled *sampled) {
    close(sampled->reservation);
    free(sampled->held.pcs), free(sampled->read.pcs), free(sampled);
}

// Takes the device's lock, and returns 0 if another sampler has it.
// CUPTI accepts a second sampler on a device, fails later, and then traces nothing either. So each
// first takes a lock, which is a socket's name, and then asks whether any other tool is there.
static int reserve(struct sampled *sampled) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    uint8_t uuid[16] = {sampled->device};
    int (*get_uuid)(void *, int) = driver_function("cuDeviceGetUuid");
    if (get_uuid) get_uuid(uuid, sampled->device);
    char *end = stpcpy(address.sun_path + 1, "cardprof-gpu-");
    for (size_t i = 0; i < sizeof uuid; i++) end += sprintf(end, "%02x", uuid[i]);
    sampled->reservation = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return !bind(sampled->reservation, (struct sockaddr *)&address, end - (char *)&address) ||
           errno != EADDRINUSE;
}

static uint32_t check_hardware(uint32_t device) {
    struct nv_availability asked = {.size = sizeof asked, .device = device};
    struct nv_pc_request nothing = {.size = offsetof(struct nv_pc_request, context)};
    uint32_t status =
        cupti.ProfilerInitialize(&nothing) ?: cupti.PmSamplingGetCounterAvailability(&asked);
    if (!status && (asked.image = malloc(asked.image_size)))
        status = cupti.PmSamplingGetCounterAvailability(&asked);
    free(asked.image);
    return status == NV_HARDWARE_BUSY ? status : 0;  // Enabling gives any other failure better.
}

static void begin(void *context) {
    struct sampled *sampled = calloc(1, sizeof *sampled);
    if (!sampled) return report_problem(PROBLEM_SAMPLING, NV_OUT_OF_MEMORY, NULL);
    sampled->context = context;
    cupti.GetDeviceId(context, &sampled->device);
    if (!reserve(sampled)) return report_problem(PROBLEM_TAKEN, 0, NULL), release(sampled);
    uint32_t status = check_hardware(sampled->device) ?: request(Enable, context);
    if (!status && (status = configure(sampled))) request(Disable, context);
    if (status) return report_problem(PROBLEM_SAMPLING, status, NULL), release(sampled);
    tally(SAMPLES_BEGAN, 1, monotonic_ns());
    sampled->next = all, all = sampled;
}

static void end(struct sampled **place) {
    struct sampled *sampled = *place;
    *place = sampled->next;
    read_all(sampled);
    struct nv_pcs *held = &sampled->held;
    held->count = held->taken = held->dropped = held->without_address = 0;
    uint32_t status = request(Disable, sampled->context);
    write_out(sampled, held, monotonic_ns());
    if (status) return;  // CUPTI may still write to its buffer.
    tally(SAMPLES_ENDED, 1, monotonic_ns());
    release(sampled);
}

// Returns the link to a context's sampler, or else the one at the end of the list.
static struct sampled **link_to(void *context) {
    struct sampled **place = &all;
    while (*place && (*place)->context != context) place = &(*place)->next;
    return place;
}

static void add_context(void *context) {
    for (size_t i = 0; i < context_count; i++)
        if (contexts[i] == context) return;
    if (context_count == MOST_CONTEXTS) return report_problem(PROBLEM_TAKEN, 0, NULL);
    contexts[context_count++] = context;
    if (is_sampling) begin(context);
}

static void remove_context(void *context) {
    for (size_t i = 0; i < context_count; i++)
        if (contexts[i] == context) contexts[i] = contexts[--context_count];
    struct sampled **place = link_to(context);
    if (*place) end(place);
}

void samples_note(uint32_t id, const struct nv_resource *resource) {
    if (id == NV_MODULE_LOADED) return keep_cubin(resource->module);
    if (id == NV_MODULE_PROFILED) {  // It comes with every launch.
        uint32_t module = resource->module->id + 1, *slot = &profiled[module % PROFILED_SLOTS];
        if (__atomic_exchange_n(slot, module, __ATOMIC_RELAXED) != module) keep_cubin(resource->module);
        return;
    }
    pthread_mutex_lock(&lock);
    if (id == NV_CONTEXT_CREATED) add_context(resource->context);
    if (id == NV_CONTEXT_DESTROY_STARTING) remove_context(resource->context);
    pthread_mutex_unlock(&lock);
}

void samples_read(void) {
    pthread_mutex_lock(&lock);
    for (struct sampled *sampled = all; sampled; sampled = sampled->next) read_all(sampled);
    pthread_mutex_unlock(&lock);
}

void samples_switch(int is_on) {
    pthread_mutex_lock(&lock);
    while (all) end(&all);
    for (size_t i = 0; is_on && i < context_count; i++) begin(contexts[i]);
    is_sampling = is_on;
    pthread_mutex_unlock(&lock);
}

void samples_finish(void) { samples_switch(0); }

// Adds the contexts that the runtime made before the session. The driver lists no others.
static void add_primary_contexts(void) {
    int (*get_state)(int, unsigned *, int *) = driver_function("cuDevicePrimaryCtxGetState");
    int (*retain)(void **, int) = driver_function("cuDevicePrimaryCtxRetain");
    int (*let_go)(int) = driver_function("cuDevicePrimaryCtxRelease_v2");
    int is_active;
    void *context;
    if (!get_state || !retain || !let_go) return;
    for (int device = 0; !get_state(device, &(unsigned){0}, &is_active); device++) {
        if (!is_active || retain(&context, device)) continue;
        samples_note(NV_CONTEXT_CREATED, &(struct nv_resource){.context = context});
        let_go(device);
    }
}

// A child must not keep a device reserved.
static void after_fork_in_child(void) {
    for (; all; all = all->next) close(all->reservation);
    pthread_mutex_init(&lock, NULL);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, after_fork_in_child); }

static uint32_t watch_resources(void *subscriber, int is_on) {
    return cupti.EnableCallback(is_on, subscriber, NV_RESOURCE, NV_MODULE_LOADED)
               ?: cupti.EnableCallback(is_on, subscriber, NV_RESOURCE, NV_CONTEXT_DESTROY_STARTING)
               ?: cupti.EnableCallback(is_on, subscriber, NV_RESOURCE, NV_CONTEXT_CREATED);
}

int samples_are_asked(void) { return trace_setting(PERIOD_VARIABLE) != NULL; }

uint32_t samples_attach(void *subscriber) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *period = trace_setting(PERIOD_VARIABLE);
    if (!period || !(period_log2 = atoi(period))) return 0;
    pthread_once(&once, watch_forks);
    if (!has_driver_started()) return watch_resources(subscriber, 1);
    add_primary_contexts();
    // This is the only news of the modules that were loaded before.
    return watch_resources(subscriber, 1)
               ?: cupti.EnableCallback(1, subscriber, NV_RESOURCE, NV_MODULE_PROFILED);
}

void samples_detach(void *subscriber) {
    samples_finish();
    watch_resources(subscriber, 0);
    cupti.EnableCallback(0, subscriber, NV_RESOURCE, NV_MODULE_PROFILED);
    memset(profiled, 0, sizeof profiled);
    pthread_mutex_lock(&lock);
    context_count = 0;
    pthread_mutex_unlock(&lock);
}
