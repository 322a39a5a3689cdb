// itt_client SCENE: annotates itself through Intel's own library.
#include <ittnotify.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "spin.h"

#define NAME(text) __itt_string_handle_create(text)
#define BEGIN(text) __itt_task_begin(domain, __itt_null, __itt_null, NAME(text))
#define END() __itt_task_end(domain)

static __itt_domain *domain;

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

APART static void wanted(double seconds) { SPIN(1000 * seconds); }
APART static void unwanted(double seconds) { SPIN(1000 * seconds); }

// Prints the clock before and after each change.
static void counter(void) {
    __itt_counter counter = __itt_counter_create("items", "shop");
    uint64_t five = 5;
    for (int step = 0; step < 5; step++) {
        sleep(1);
        double before = read_clock(CLOCK_MONOTONIC);
        if (step == 0) __itt_counter_set_value(counter, &five);
        if (step == 1 || step == 2) __itt_counter_inc(counter);
        if (step == 3) __itt_counter_dec(counter);
        if (step == 4) __itt_counter_destroy(counter);
        printf("%.9f %.9f\n", before, read_clock(CLOCK_MONOTONIC));
    }
    usleep(100000);
}

static void *count_up(void *counter) {
    for (int i = 0; i < 1000; i++) __itt_counter_inc(counter);
    return NULL;
}

static void types(void) {
#define SET(type, c_type, value)                                                               \
    __itt_counter_set_value(__itt_counter_create_typed(#type, "types", __itt_metadata_##type), \
                            &(c_type){value})
    SET(u64, uint64_t, UINT64_MAX), SET(s64, int64_t, INT64_MIN), SET(u32, uint32_t, UINT32_MAX);
    SET(s32, int32_t, -32), SET(u16, uint16_t, 65535), SET(s16, int16_t, -16);
    SET(float, float, 0.5), SET(double, double, -2.25);
    __itt_counter_set_value_v3(__itt_counter_create_v3(domain, "nan", __itt_metadata_double),
                               &(double){NAN});
    __itt_counter_inc_delta_v3(domain, NAME("named"), 10);
    __itt_counter_dec_v3(domain, NAME("named"));
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, count_up, __itt_counter_create("shared", NULL));
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void *helper(void *unused) {
    __itt_thread_set_name("a helper with a long name");
    BEGIN("helping"), wanted(0.1), END();
    return unused;
}

static void microseconds(__itt_clock_info *info, void *unused) {
    *info = (__itt_clock_info){1000000, 500};
}

static void annotations(void) {
    __itt_id one = __itt_id_make(&one, 1), two = __itt_id_make(&two, 2);
    __itt_clock_domain *clock = __itt_clock_domain_create(microseconds, NULL);
    pthread_t thread;
    __itt_frame_begin_v3(domain, NULL);
    BEGIN("outer");
    pthread_create(&thread, NULL, helper, NULL);
    __itt_metadata_add(domain, __itt_null, NAME("size"), __itt_metadata_s32, 2, ((int[]){3, -4}));
    BEGIN("heavy");
    __itt_metadata_str_add(domain, __itt_null, NAME("file"), "a.txt", 0);
    wanted(0.6), END();
    BEGIN("light"), wanted(0.2), END();
    END();
    __itt_frame_end_v3(domain, NULL);
    pthread_join(thread, NULL);
    unwanted(0.1);

    __itt_task_begin_overlapped(domain, one, __itt_null, NAME("first"));
    __itt_task_begin_overlapped(domain, two, __itt_null, NAME("second"));
    __itt_formatted_metadata_add_overlapped(domain, one, NAME("part %d"), 7);
    __itt_task_end_overlapped(domain, one);
    __itt_task_end_overlapped(domain, two);
    __itt_region_begin(domain, one, __itt_null, NAME("region"));
    __itt_region_end(domain, one);
    __itt_marker(domain, __itt_null, NAME("marker"), __itt_scope_global);
    __itt_metadata_str_add_with_scope(domain, __itt_scope_global, NAME("version"), "1.2", 3);
    __itt_event event = __itt_event_create("event", 5);
    __itt_event_start(event), __itt_event_end(event);
    __itt_task_begin_ex(domain, clock, 1500, __itt_null, __itt_null, NAME("own clock"));
    __itt_task_end_ex(domain, clock, 3500);
    __itt_timestamp now = __itt_get_timestamp();
    __itt_frame_submit_v3(domain, NULL, now - 5000, now);
    __itt_domain *tbb = __itt_domain_create("tbb");
    __itt_task_begin(tbb, __itt_null, __itt_null, NAME("scheduling")), __itt_task_end(tbb);
}

static void pauses(void) {
    BEGIN("before"), unwanted(0.1), END();
    __itt_resume();
    BEGIN("during"), wanted(0.2), END();
    __itt_pause();
    BEGIN("after"), unwanted(0.1), END();
}

// Each child ends at once, in a way that runs no exit handler.
static void abrupt(void) {
    BEGIN("parent");
    for (int i = 0; i < 50; i++) {
        if (!fork()) {
            BEGIN("child"), END(), END();
            if (i % 2) _exit(0);
            raise(SIGKILL);
        }
        wait(NULL);
    }
    raise(SIGKILL);
}

static void misuse(void) {
    static char huge[1 << 20];
    END(), END();
    __itt_task_end_overlapped(domain, __itt_id_make(huge, 1));
    __itt_task_begin(domain, __itt_null, __itt_null, NULL), END();
    __itt_counter_inc(NULL);
    __itt_counter_set_value(__itt_counter_create("no value", NULL), NULL);
    __itt_metadata_add(domain, __itt_null, NAME("key"), __itt_metadata_u64, 1, NULL);
    BEGIN(memset(huge, 'x', sizeof huge - 1)), END();
    BEGIN("\xff\033[2J"), END();
}

static void scribble(void) {
    BEGIN("early"), END();
    char line[512], *start, *end;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (strstr(line, "cardprof-trace") && strstr(line, "rw-s") &&
            sscanf(line, "%p-%p", &start, &end) == 2)
            for (int i = 0; i < 400000; i++) start[i] = rand();
    for (int i = 0; i < 20000; i++) BEGIN("late"), END();
    puts("unharmed");
}

// Waits for a line before and after, so that a test can hold the agent still.
static void flood(void) {
    __itt_string_handle *name = NAME("drop");
    BEGIN("drop"), END();
    puts("ready"), fflush(stdout), getchar();
    for (int i = 1; i < 100000; i++) __itt_task_begin(domain, __itt_null, __itt_null, name), END();
    puts("done"), fflush(stdout), getchar();
}

// Prints the nanoseconds of a task, and of two clock reads, for each of several rounds.
static void cost(void) {
    __itt_string_handle *name = NAME("cost");
    enum { TASKS = 100000 };
    for (int round = 0; round < 15; round++) {
        struct timespec unused;
        double start = read_clock(CLOCK_THREAD_CPUTIME_ID);
        for (int i = 0; i < TASKS; i++)
            __itt_task_begin(domain, __itt_null, __itt_null, name), END();
        double middle = read_clock(CLOCK_THREAD_CPUTIME_ID);
        for (int i = 0; i < 2 * TASKS; i++) clock_gettime(CLOCK_MONOTONIC, &unused);
        printf("%.1f %.1f\n", (middle - start) * 1e9 / TASKS,
               (read_clock(CLOCK_THREAD_CPUTIME_ID) - middle) * 1e9 / TASKS);
    }
}

int main(int argc, char **argv) {
    domain = __itt_domain_create("test");
#define SCENE(name) \
    if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0
    SCENE(counter);
    SCENE(types);
    SCENE(annotations);
    SCENE(pauses);
    SCENE(abrupt);
    SCENE(misuse);
    SCENE(scribble);
    SCENE(flood);
    SCENE(cost);
    return 2;
}
