// Kernels for the tests of `compile`.
#include "resources.h"

kernel void plain(global float *a, int n) {
    for (int j = 0; j < n; j++) a[get_global_id(0)] += scaled(a[j]);
}

kernel void tiled(global float *a) {
    local float tile[1024];
    tile[get_local_id(0)] = a[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    a[get_global_id(0)] = tile[1023 - get_local_id(0)];
}

#ifdef HELD
kernel void greedy(global float *a, int n) {
    float held[HELD];
    _Pragma("unroll") for (int j = 0; j < HELD; j++) held[j] = a[get_global_id(0) + 64 * j];
    for (int turn = 0; turn < n; turn++) {
        _Pragma("unroll") for (int j = 0; j < HELD; j++) held[j] *= held[(j + 7) % HELD];
    }
    _Pragma("unroll") for (int j = 0; j < HELD; j++) a[get_global_id(0) + 64 * j] = held[j];
}
#endif
