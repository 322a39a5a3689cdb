// CUDA in each of the ways that tracing must cover. The first argument chooses one.
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>
#include <thread>

#include "timing.h"

static float *out;

__device__ void compute(float *out, int rounds) {
    float x = threadIdx.x;
    for (int i = 0; i < rounds; i++) x = x * 1.0001f + 1;
    out[threadIdx.x] = x;
}
#define KERNEL(name) \
    extern "C" __global__ void name(float *out, int rounds) { compute(out, rounds); }
KERNEL(heavy)
KERNEL(light)
KERNEL(left)
KERNEL(right)
KERNEL(in_graph)
KERNEL(in_context)
KERNEL(in_child)
KERNEL(brief)
KERNEL(blink)

static const char ptx[] = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry from_ptx(.param .u64 out) {
    .reg .pred more; .reg .u32 i; .reg .f32 x; .reg .u64 to;
    mov.u32 i, 0; mov.f32 x, 1.0;
again:
    fma.rn.f32 x, x, 1.0001, 1.0; add.u32 i, i, 1; setp.lt.u32 more, i, 1000000;
    @more bra again;
    ld.param.u64 to, [out]; st.global.f32 [to], x; ret;
})";

static void pair(int launches) {
    for (int i = 0; i < launches; i++) {
        nvtxRangePushA("forward");
        heavy<<<1056, 256>>>(out, 300000);
        nvtxRangePop();
        nvtxRangePushA("backward");
        light<<<1056, 256>>>(out, 100000);
        nvtxRangePop();
    }
    CHECK(cudaDeviceSynchronize());
}

static void copies() {
    const size_t bytes = 256 << 20;
    char *host, *device;
    CHECK(cudaMallocHost(&host, bytes));
    CHECK(cudaMalloc(&device, 2 * bytes));
    for (int i = 0; i < 4; i++) CHECK(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpy(device + bytes, device, bytes, cudaMemcpyDeviceToDevice));
    CHECK(cudaMemset(device, 0, 4096));
    for (int i = 0; i < 2; i++) CHECK(cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost));
    cudaMalloc(&device, 1ul << 50);
    cudaGetLastError();
}

static void streams_and_graphs() {
    cudaStream_t first, second;
    CHECK(cudaStreamCreate(&first));
    CHECK(cudaStreamCreate(&second));
    cudaFuncAttributes attributes;  // Loading a kernel at its launch would wait for the other.
    CHECK(cudaFuncGetAttributes(&attributes, right));
    left<<<8, 32>>>(out, 1);
    CHECK(cudaDeviceSynchronize());
    left<<<8, 32, 0, first>>>(out, 10000000);
    std::thread([=] { right<<<8, 32, 0, second>>>(out, 10000000); }).join();
    CHECK(cudaDeviceSynchronize());

    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 3; i++) in_graph<<<8, 32, 0, first>>>(out, 1000000);
    CHECK(cudaStreamEndCapture(first, &graph));
    CHECK(cudaGraphInstantiate(&runnable, graph));
    nvtxRangePushA("replay");
    for (int i = 0; i < 4; i++) CHECK(cudaGraphLaunch(runnable, first));
    nvtxRangePop();
    CHECK(cudaDeviceSynchronize());
    for (int i = 0; i < 500; i++) brief<<<8, 32>>>(out, 10000), blink<<<8, 32>>>(out, 10000);
    CHECK(cudaDeviceSynchronize());
}

static void compiled_by_driver() {
    CUmodule module;
    CUfunction function;
    void *arguments[] = {&out};
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&function, module, "from_ptx"));
    CHECK(cuLaunchKernel(function, 132, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL));
    CHECK(cuCtxSynchronize());
    CHECK(cuModuleUnload(module));
}

static void second_context() {
    CUcontext context;
    float *values;
#if CUDA_VERSION >= 13000
    CHECK(cuCtxCreate(&context, NULL, 0, 0));
#else
    CHECK(cuCtxCreate(&context, 0, 0));
#endif
    CHECK(cudaMalloc(&values, 4096));
    in_context<<<132, 32>>>(values, 5000000);
    CHECK(cudaDeviceSynchronize());
    CHECK(cuCtxDestroy(context));
}

static void child(char *program) {
    char *command[] = {program, (char *)"child", NULL};
    int pid, status;
    CHECK(posix_spawn(&pid, "/proc/self/exe", NULL, NULL, command, environ));
    waitpid(pid, &status, 0);
    CHECK(status);
}

// It takes with it two launches, two copies, a fill, and two launches of a graph.
static void killed_while_working() {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 3; i++) in_graph<<<8, 32, 0, stream>>>(out, 1);
    CHECK(cudaMemsetAsync(out, 0, 4, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&runnable, graph));
    CHECK(cudaGraphLaunch(runnable, stream));
    CHECK(cudaMemcpyAsync(out, out + 1, 0, cudaMemcpyDeviceToDevice, stream));  // No command.
    pair(5);
    for (int i = 0; i < 2; i++) {
        heavy<<<8, 32, 0, stream>>>(out, 100000000);
        CHECK(cudaMemcpyAsync(out, out + 1, 4, cudaMemcpyDeviceToDevice, stream));
        CHECK(cudaGraphLaunch(runnable, stream));
    }
    CHECK(cudaMemsetAsync(out, 0, 4, stream));
    syscall(SYS_kill, getpid(), SIGKILL);
}

int main(int argc, char **argv) {
    std::string job = argv[1];
    int amount = argc > 2 ? atoi(argv[2]) : 20;
    double start = now_ms();
    CHECK(cudaMalloc(&out, 4096));
    if (job == "pair") pair(amount);
    if (job == "child") timed("in_child", 2, [] { in_child<<<132, 32>>>(out, 5000000); });
    if (job == "everything") {
        copies();
        streams_and_graphs();
        compiled_by_driver();
        second_context();
        child(argv[0]);
        pair(2);
    }
    if (job == "leave") pair(5), _exit(0);
    if (job == "abrupt") pair(5), syscall(SYS_exit_group, 0);
    if (job == "killed") killed_while_working();
    if (job == "fault") {
        for (int i = 0; i < 5; i++) heavy<<<1056, 256>>>(out, 300000);
        light<<<1, 32>>>((float *)8, 1);
        printf("%d\n", cudaDeviceSynchronize());
        fflush(stdout);
        abort();
    }
    if (job == "busy") {
        puts("busy"), fflush(stdout);
        for (double end = now_ms() + 1000 * amount; now_ms() < end; usleep(2000)) {
            for (int i = 0; i < 10; i++) brief<<<132, 32>>>(out, 4400);
            pair(2);
        }
    }
    if (job == "cost") {
        heavy<<<1, 32>>>(out, 1), brief<<<1, 32>>>(out, 1);
        CHECK(cudaDeviceSynchronize());
        printf("start %.3f\n", now_ms() - start);
        timed("warm", 2 * amount, [] { heavy<<<1056, 256>>>(out, 100000); });
        timed("long", 5 * amount, [] { heavy<<<1056, 256>>>(out, 100000); });
        timed("waited", 5 * amount, [] {
            heavy<<<1056, 256>>>(out, 100000);
            cudaDeviceSynchronize();
        });
        timed("short", 100 * amount, [] { brief<<<132, 32>>>(out, 3700); });
        timed("prompt", 100 * amount, [] {
            brief<<<132, 32>>>(out, 3700);
            cudaDeviceSynchronize();
        });
    }
}
