// Four kernels whose behaviour in the hardware is known beforehand.
//
//   known_answers [LAUNCHES]
#include <unistd.h>

#include <initializer_list>

#include "timing.h"

// With a stride of 32, all of a warp's threads read from one bank: 31 conflicts a read.
template <int STRIDE> __device__ void shared_reads(float *out, int rounds) {
    __shared__ float tile[32 * 32];
    for (int i = threadIdx.x; i < 32 * 32; i += blockDim.x) tile[i] = i;
    __syncthreads();
    volatile float *cell = tile + (threadIdx.x % 32) * STRIDE;
    float sum = 0;
    for (int i = 0; i < rounds; i++) sum += *cell;
    out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
extern "C" __global__ void conflicting(float *out, int rounds) { shared_reads<32>(out, rounds); }
extern "C" __global__ void conflict_free(float *out, int rounds) { shared_reads<1>(out, rounds); }

extern "C" __global__ void add(const float4 *a, const float4 *b, float4 *c) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    float4 x = a[i], y = b[i];
    c[i] = {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w};
}

extern "C" __global__ void starved(float *out, int rounds) {
    float x = threadIdx.x;
    for (int i = 0; i < rounds; i++) x = x * 1.0001f + 1;
    out[threadIdx.x] = x;
}

int main(int argc, char **argv) {
    const size_t bytes = 1ul << 30;
    const int launches = argc > 1 ? atoi(argv[1]) : 10;
    float4 *a, *b, *c;
    CHECK(cudaMalloc(&a, bytes));
    CHECK(cudaMalloc(&b, bytes));
    CHECK(cudaMalloc(&c, bytes));
    float *out = (float *)c;
    cudaFuncAttributes attributes;  // Asking loads each kernel before it is timed.
    for (void *kernel : {(void *)conflicting, (void *)conflict_free, (void *)add, (void *)starved})
        CHECK(cudaFuncGetAttributes(&attributes, kernel));
    timed("conflicting", launches, [&] { conflicting<<<1056, 256>>>(out, 20000); });
    usleep(50000);
    timed("conflict_free", launches, [&] { conflict_free<<<1056, 256>>>(out, 200000); });
    usleep(50000);
    timed("add", 10 * launches, [&] { add<<<bytes / 16 / 256, 256>>>(a, b, c); });
    usleep(50000);
    timed("starved", launches, [&] { starved<<<8, 32>>>(out, 5000000); });
}
