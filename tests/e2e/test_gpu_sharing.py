"""Tables of times say so when the program did not have its GPU to itself."""

import pytest

from cardprof.agent.gpu.sharing import Users, notes

# As much of NVML as is asked. Process 1 works on the GPU, beside the one in the file "pid".
NVML = """
#include <stdio.h>
#include <string.h>
struct process { unsigned pid; unsigned long long bytes; unsigned instances[2]; };
struct sample { unsigned pid; unsigned long long time; unsigned sm, others[3]; };
int nvmlInitWithFlags(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(void) { return 0; }
int nvmlDeviceGetName(void *device, char *name) { return strcpy(name, "Some GPU"), 0; }
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *all) {
    FILE *file = fopen(FOLDER "/pid", "r");
    *count = 2;
    if (all) all[0].pid = 1, fscanf(file, "%u", &all[1].pid), fclose(fopen(FOLDER "/asked", "w"));
    return fclose(file), all ? 0 : 7;
}
int nvmlDeviceGetProcessUtilization(void *device, struct sample *all, unsigned *count) {
    if (all) *all = (struct sample){.pid = 1, .sm = 60};
    return *count = 1, all ? 0 : 7;
}
"""
PROGRAM = """
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
    FILE *file = fopen(FOLDER "/pid", "w");
    fprintf(file, "%d", getpid()), fclose(file);
    dlopen("libcuda.so.1", RTLD_LAZY);
    for (int i = 0; i < 2000 && access(FOLDER "/asked", F_OK); i++) usleep(10000);
}
"""


def test_another_process_on_the_gpu_is_noted_under_plain_tracing(cardprof, compile_c, tmp_path):
    define = f'-DFOLDER="{tmp_path}"'
    nvml = compile_c(NVML, define, "-w", "-shared", "-fPIC", name="libnvidia-ml.so.1")
    driver = compile_c("int cuInit(void) { return 0; }", "-shared", name="libcuda.so.1")
    cardprof.env["LD_LIBRARY_PATH"] = f"{nvml.parent}:{driver.parent}"
    recording = cardprof.record("--", compile_c(PROGRAM, define))
    for table in (("kernels",), ("kernels", "--devices"), ("timeline",)):
        assert "Some GPU was shared: another process (1) worked on it" in recording.notes(*table)


@pytest.mark.parametrize(
    ("seen", "words"),
    [
        ([("A", {10}, ()), ("B", {1, 2}, {1, 2})], None),  # The others had another GPU.
        ([("A", {1}, ()), ("A", {10}, ())], None),  # The other had left.
        ([("A", {10, 1}, {10})], "another process (1) had a context"),
        ([("A", {10, 1, 2}, {1, 2})], "2 other processes (1, 2) worked"),
        ([("A", {10, 11}, {10, 11})], "2 of this session's processes"),
        ([("A", {500, 501}, ())], None),  # In a container these may be the session's two.
        ([("A", {500, 501, 502}, ())], "3 processes were on A at once"),
    ],
)
def test_only_a_gpu_that_the_session_used_with_others_is_shared(seen, words):
    users = [Users(name, frozenset(present), frozenset(working)) for name, present, working in seen]
    assert [words in note for note in notes(users, {10, 11})] == ([True] if words else [])
