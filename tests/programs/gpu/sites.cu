// Launches one kernel from two functions and another from one, replays a graph, and copies.
#include <cstdlib>

static __device__ void burn(float *out, int rounds) {
    float value = out[0];
    for (int i = 0; i < rounds; i++) value = value * 0.999f + 0.5f;
    if (value < 0) out[0] = value;
}

extern "C" __global__ void spin(float *out, int rounds) { burn(out, rounds); }
extern "C" __global__ void lone(float *out, int rounds) { burn(out, rounds); }
template <int Rounds>
__global__ void recorded(float *out) { burn(out, Rounds); }

static float *data;
static volatile int launches;  // Counting them keeps a launch from being a tail call.

__attribute__((noinline)) void often() {
    spin<<<1056, 256>>>(data, 50000), launches++;  // often
}

__attribute__((noinline)) void seldom() {
    spin<<<1056, 256>>>(data, 50000), launches++;  // seldom
}

int main() {
    void *pageable = calloc(2 << 20, 1), *pinned;
    cudaMalloc(&data, 4 << 20), cudaMallocHost(&pinned, 4 << 20);
    cudaMemcpy(data, pageable, 1 << 20, cudaMemcpyHostToDevice);
    cudaMemcpy(pageable, data, 2 << 20, cudaMemcpyDeviceToHost);
    cudaMemcpy(pinned, data, 4 << 20, cudaMemcpyDeviceToHost);
    for (int i = 0; i < 30; i++) often(), often(), often(), seldom();
    for (volatile int i = 0; i < 20; i++)
        lone<<<1056, 256>>>(data, 50000);  // alone

    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    cudaStreamCreate(&stream), cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    for (int i = 0; i < 2; i++) recorded<1000><<<1056, 256, 0, stream>>>(data);
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&replay, graph);
    for (int i = 0; i < 3; i++) cudaGraphLaunch(replay, stream);  // replay
    return cudaDeviceSynchronize();
}
