// ranges WAY: works in three ranges called "hot", of 100 ms each, and for 1.7 s outside them.
// WAY is nested or overlapped. With -DNVTX they are NVTX's ranges, and otherwise ITT's tasks, for
// which WAY may also be paused.
#include <string.h>
#include <unistd.h>

#include "spin.h"

static const char *way;

#ifdef NVTX
#include <nvtx3/nvToolsExt.h>

static unsigned long begin(const char *name) {
    return strcmp(way, "nested") ? nvtxRangeStartA(name) : (unsigned long)nvtxRangePushA(name);
}
static void end(unsigned long key) { strcmp(way, "nested") ? nvtxRangeEnd(key) : (void)nvtxRangePop(); }
#else
#include <ittnotify.h>

static __itt_domain *domain;

static unsigned long begin(const char *name) {
    static unsigned long last;
    domain = domain ?: __itt_domain_create("ranges");
    __itt_string_handle *text = __itt_string_handle_create(name);
    last += 2;
    if (!strcmp(way, "paused") && !strcmp(name, "hot")) last++, __itt_resume();
    if (strcmp(way, "overlapped")) __itt_task_begin(domain, __itt_null, __itt_null, text);
    else __itt_task_begin_overlapped(domain, __itt_id_make(0, last), __itt_null, text);
    unsigned long key = last;
    last &= ~1ul;
    return key;
}

static void end(unsigned long key) {
    if (strcmp(way, "overlapped")) __itt_task_end(domain);
    else __itt_task_end_overlapped(domain, __itt_id_make(0, key));
    if (key % 2) __itt_pause();
}
#endif

APART static void wanted(int ms) { SPIN(ms); }
APART static void unwanted(int ms) { SPIN(ms); }

int main(int argc, char **argv) {
    way = argv[argc - 1];
    unsigned long whole = begin("whole");
    for (int i = 0; i < 100000; i++) end(begin("warm-up"));
    for (int round = 0; round < 3; round++) {
        unwanted(round == 1 ? 20 : 560);  // The second range comes while the recording is still on.
        unsigned long hot = begin("hot");
        end(begin("inner"));
        wanted(100);
        end(hot);
    }
    unwanted(560);
    end(whole);
}
