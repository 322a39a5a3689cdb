// Kernels with known counters, kernels that must be left alone, and known allocations.
// It fails if any kernel ran twice, or if CUDA's occupancy differs from the one that the tests expect.
#include <cooperative_groups.h>

#include <cassert>

const int COUNT = 1 << 26, ROUNDS = 12, WIDTH = 4096;

__global__ void copy(const float4 *in, float4 *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i];
}

__global__ void arithmetic(float *out) {
    float a = threadIdx.x, b = 1, c = 2, d = 3;
#pragma unroll 64
    for (int i = 0; i < 2048; i++) a = a * a + .5f, b = b * b + a, c = c * c + b, d = d * d + c;
    out[blockIdx.x * blockDim.x + threadIdx.x] = d;
}

__global__ void chase(const int *next, int *out) {
    int at = threadIdx.x;
    for (int i = 0; i < 1000; i++) at = next[at + 1024 * i];
    out[threadIdx.x] = at;
}

// Twins: both add 1 to a square of floats.
__global__ void scattered(float *square) { square[(blockIdx.x * 256 + threadIdx.x) * WIDTH + blockIdx.y]++; }
__global__ void coalesced(float *square) { square[blockIdx.y * WIDTH + blockIdx.x * 256 + threadIdx.x]++; }

// Twins: with 2,048 resident threads, each has 32 registers for its SUMS values.
template <int SUMS, int RESIDENT>
__global__ void __launch_bounds__(256, RESIDENT / 256) sums(float *out) {
    float values[SUMS], x = out[threadIdx.x];
#pragma unroll
    for (int i = 0; i < SUMS; i++) values[i] = x + i;
#pragma unroll 1
    for (int round = 0; round < 50; round++)
#pragma unroll
        for (int i = 0; i < SUMS; i++) values[i] = values[i] * x + values[(i + 1) % SUMS];
#pragma unroll
    for (int i = 0; i < SUMS; i++) x += values[i];
    out[256 + blockIdx.x * 256 + threadIdx.x] = x;
}

__global__ void roomy(int *out) {
    extern __shared__ int room[];
    room[threadIdx.x * 32] = threadIdx.x;
    out[threadIdx.x] = room[(threadIdx.x ^ 1) * 32];
}

__global__ void tally(int *count) { atomicAdd(count, 1); }
__global__ void growing(int *out) { out[blockIdx.x] = 0; }
__global__ void once(int *out) { *out = 0; }
__global__ void in_graph(int *count) { atomicAdd(count, 1); }
__global__ void together() { cooperative_groups::this_grid().sync(); }
__global__ void consumer(volatile int *flag, int round) { while (*flag < round) {} }
__global__ void listener(volatile int *flag, int round) { while (*flag < round) {} }
__global__ void producer(int *flag, int round) { *flag = round; }

template <typename Kernel>
int blocks_on_an_sm(Kernel kernel, int threads, int shared_bytes) {
    int blocks;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes);
    return blocks;
}

float *allocate(size_t bytes) {
    float *memory;
    cudaMalloc(&memory, bytes);
    return cudaMemset(memory, 0, bytes), memory;
}

int main() {
    int *counts, *pinned, found[2];
    float *in = allocate(4 * COUNT), *out = allocate(4 * COUNT), *brief;
    cudaMalloc(&counts, 1 << 20), cudaMemset(counts, 0, 1 << 20);
    cudaMalloc(&brief, 1 << 30), cudaFree(brief);
    cudaMallocAsync(&brief, 1 << 29, 0), cudaFreeAsync(brief, 0);
    cudaMallocHost(&pinned, 4096), cudaMemcpy(counts + 1024, pinned, 4096, cudaMemcpyHostToDevice);
    once<<<1, 1>>>(counts);
    for (int round = 0; round < ROUNDS; round++) {
        copy<<<COUNT / 4 / 256, 256>>>((float4 *)in, (float4 *)out);
        arithmetic<<<4096, 256>>>(out);
        chase<<<1, 32>>>((int *)in, (int *)out);
        scattered<<<dim3(WIDTH / 256, WIDTH), 256>>>(out);
        coalesced<<<dim3(WIDTH / 256, WIDTH), 256>>>(out);
        sums<48, 2048><<<8192, 256>>>(out);
        sums<48, 256><<<8192, 256>>>(out);
        roomy<<<1000, 128, 48 << 10>>>((int *)out);
        tally<<<1, 1>>>(counts);
    }

    cudaStream_t first, second;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
    in_graph<<<1, 1, 0, first>>>(counts + 1);
    cudaStreamEndCapture(first, &graph), cudaGraphInstantiate(&replay, graph);
    for (int round = 0; round < ROUNDS; round++) {
        cudaGraphLaunch(replay, first);
        cudaLaunchCooperativeKernel((void *)together, 8, 32, NULL, 0, first);
    }
    assert(blocks_on_an_sm(producer, 1, 0));  // This loads it, which would wait for the consumer.
    for (int round = 1; round <= ROUNDS; round++) {
        cudaDeviceSynchronize();
        consumer<<<1, 1, 0, first>>>(counts + 2, round);
        producer<<<1, 1, 0, second>>>(counts + 2, round);
    }
    for (int round = 1; round <= ROUNDS; round++) {
        cudaDeviceSynchronize(), *pinned = 0;
        listener<<<1, 1>>>(pinned, round);
        *(volatile int *)pinned = round;
    }
    for (int blocks = 1; blocks <= 30; blocks++) growing<<<blocks, 32>>>((int *)out);
    assert(!cudaDeviceSynchronize());
    cudaMemcpy(found, counts, sizeof found, cudaMemcpyDeviceToHost);
    assert(found[0] == ROUNDS && found[1] == ROUNDS);
    assert(blocks_on_an_sm(roomy, 128, 48 << 10) == 4 && blocks_on_an_sm(chase, 32, 0) == 32);
    assert(blocks_on_an_sm(sums<48, 256>, 256, 0) == 4);
}
