// Keeps the tables of kernels and sites. See candidates.h.
#include "candidates.h"

#include <dlfcn.h>
#include <pthread.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

// See common/nvidia/cupti.py.
#define LAUNCHES_VARIABLE "CARDPROF_GPU_LAUNCHES"
#define KERNELS_VARIABLE "CARDPROF_GPU_KERNELS"

#define BUCKETS 4096
#define MOST_SITES 1024         // Of one kernel.
#define MOST_MEASURED_SITES 64  // Of one kernel. Without a limit, measuring might never end.
#define MOST_NEW_SITES 8        // A kernel that has had so many, and no repeat, may never repeat one.
// A program with many sites is first let settle in its loop, which then takes few windows.
#define MANY_SITES 24
#define SETTLING_LAUNCHES 200
#define MOST_WAITING_LAUNCHES 16  // Of a site.
#define RECENT_RUNS 8192

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // For the kernels and the runs.
static struct site *buckets[BUCKETS];
static uint32_t session, wanted_launches, is_asked, are_chosen;
static uint64_t launch_count, newest_site_at, long_loop_until, site_count;
static regex_t chosen;
static struct run {
    struct kernel *kernel;
    uint64_t start_ns, end_ns;
    uint32_t stream;
} runs[RECENT_RUNS];
static size_t run_count;

void candidates_attach(unsigned set_count) {
    pthread_mutex_lock(&lock);
    for (struct site **bucket = buckets, *site; bucket < buckets + BUCKETS; bucket++)
        while ((site = *bucket)) *bucket = site->next, free(site);
    if (are_chosen) regfree(&chosen);
    const char *pattern = set_count ? trace_setting(KERNELS_VARIABLE) : NULL;
    are_chosen = pattern && !regcomp(&chosen, pattern, REG_EXTENDED | REG_NOSUB);
    wanted_launches = atoi(trace_setting(LAUNCHES_VARIABLE) ?: "1");
    site_count = long_loop_until = 0;
    session++, run_count = 0, is_asked = set_count;
    pthread_mutex_unlock(&lock);
}

int candidates_are_chosen(void) { return are_chosen; }

void candidates_leave(struct kernel *kernel, enum reason reason) {
    if (__atomic_fetch_or(&kernel->reasons, 1 << reason, __ATOMIC_RELAXED) & 1 << reason) return;
    trace_event((struct trace_event){.kind = EVENT_UNMEASURED, .type = reason, .name = kernel->name,
                                     .monotonic_ns = monotonic_ns()});
}

static int is_chosen(const char *symbol) {
    static char *(*demangle)(const char *, char *, size_t *, int *);
    if (!regexec(&chosen, symbol, 0, NULL, 0)) return 1;
    void *library = demangle ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY);
    if (library) demangle = dlsym(library, "__cxa_demangle");
    char *name = demangle && !strncmp(symbol, "_Z", 2) ? demangle(symbol, NULL, NULL, NULL) : NULL;
    int matches = name && !regexec(&chosen, name, 0, NULL, 0);
    free(name);
    return matches;
}

// The caller holds the lock.
static struct kernel *kernel_of(const char *symbol) {
    struct name *name = name_entry(symbol, SIZE_MAX);
    if (name && !name->handles[0])
        name->handles[0] = calloc(1, sizeof(struct kernel));
    struct kernel *kernel = name ? name->handles[0] : NULL;
    if (!kernel || kernel->session == session) return kernel;
    *kernel = (struct kernel){.name = name->id, .session = session};
    if (are_chosen && !is_chosen(symbol))
        candidates_leave(kernel, NOT_CHOSEN);
    else if (strcasestr(symbol, "nccl") || strcasestr(symbol, "nvshmem"))
        candidates_leave(kernel, COLLECTIVE);
    return kernel;
}

struct kernel *candidates_kernel(const char *symbol) {
    pthread_mutex_lock(&lock);
    struct kernel *kernel = kernel_of(symbol);
    pthread_mutex_unlock(&lock);
    return kernel;
}

struct site *candidates_note_launch(struct kernel *kernel, struct site_key key) {
    // In a large program, one size and stack may hide unlike work, as in the GEMMs of a backward
    // pass. The kernel that the thread launched before tells those apart.
    static __thread text_id previous;
    key.after = site_count >= MANY_SITES && !are_chosen ? previous : 0, previous = kernel->name;
    if (kernel->reasons & ~(1 << IN_GRAPH)) return NULL;
    key.name = kernel->name, kernel->tally.launches++, launch_count++;
    uint32_t words[sizeof key / sizeof(uint32_t)], hash = 0;
    memcpy(words, &key, sizeof key);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) hash = (hash + words[i]) * 0x9e3779b1;
    struct site **link = &buckets[(hash >> 16) % BUCKETS];
    while (*link && memcmp(&(*link)->key, &key, sizeof key)) link = &(*link)->next;
    if (!*link && kernel->sites < MOST_SITES && (*link = calloc(1, sizeof **link)))
        (*link)->kernel = kernel, (*link)->key = key, kernel->sites++, site_count++, newest_site_at = launch_count;
    struct site *site = *link;
    if (!site) return NULL;
    site->has_come_round = site->tally.launches++ && launch_count - site->launched_at >= LONG_LOOP;
    if (site->has_come_round) long_loop_until = launch_count + LONGEST_REPEATS;
    site->launched_at = launch_count;
    return site;
}

int candidates_need(const struct site *site, unsigned set) {
    const struct kernel *kernel = site->kernel;
    if (site->tally.launches == 1)  // It is the site's warm-up.
        return kernel->sites > MOST_NEW_SITES && kernel->sites == kernel->tally.launches &&
               kernel->tally.measured[set] < wanted_launches;
    return site->tally.measured[set] < wanted_launches &&
           (site->was_measured || kernel->measured_sites < MOST_MEASURED_SITES);
}

void candidates_note_measured(struct site *site, unsigned set) {
    site->kernel->measured_sites += !site->was_measured, site->was_measured = 1;
    site->tally.measured[set]++, site->kernel->tally.measured[set]++;
}

void candidates_note_unaided(struct kernel *kernel) { kernel->ends_unaided = 1, newest_site_at = launch_count; }

int candidates_are_in_long_loop(void) { return launch_count < long_loop_until; }

int candidates_can_wait(const struct site *site) {
    if (are_chosen || site_count < MANY_SITES) return 0;
    return site->tally.launches > 1 && site->tally.launches <= MOST_WAITING_LAUNCHES &&
           (!candidates_are_in_long_loop() || launch_count < newest_site_at + SETTLING_LAUNCHES);
}

void candidates_note_run(const struct nv_kernel *run) {
    if (!is_asked || !run->end) return;
    pthread_mutex_lock(&lock);
    struct kernel *kernel = kernel_of(run->name);
    if (kernel && run->graph_node && !kernel->reasons) candidates_leave(kernel, IN_GRAPH);
    if (kernel && run->end > run->start + kernel->longest_ns) kernel->longest_ns = run->end - run->start;
    if (kernel) runs[run_count++ % RECENT_RUNS] = (struct run){kernel, run->start, run->end, run->stream};
    pthread_mutex_unlock(&lock);
}

static int by_start(const void *a, const void *b) {
    uint64_t first = ((const struct run *)a)->start_ns, second = ((const struct run *)b)->start_ns;
    return (first > second) - (first < second);
}

void candidates_judge_runs(void) {
    pthread_mutex_lock(&lock);
    size_t count = run_count < RECENT_RUNS ? run_count : RECENT_RUNS;
    qsort(runs, count, sizeof *runs, by_start);
    uint64_t other_start_ns = UINT64_MAX;  // Of the next run on another stream than this one's.
    for (size_t i = count; i--;) {
        if (i + 1 < count && runs[i + 1].stream != runs[i].stream) other_start_ns = runs[i + 1].start_ns;
        if (other_start_ns >= runs[i].end_ns)
            runs[i].kernel->ran_alone = 1;
        else
            runs[i].kernel->was_overlapped = 1;
    }
    run_count = 0;
    pthread_mutex_unlock(&lock);
}
