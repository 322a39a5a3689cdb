// Kernels for the tests of `sweep`.

// MODE chooses how it misbehaves.
kernel void moody(global const float *in, global float *out, int n) {
    int i = get_global_id(0);
    float value = 2 * in[i];
    if (MODE == 1) value += i == 7;                                 // Wrong in one place.
    if (MODE == 2) *(global volatile int *)(ulong)(n & 8) = 1;      // Crashes.
    if (MODE == 3) while (((global volatile float *)in)[0] < 2) {}  // Hangs.
    if (MODE == 4) out[n + i % 4] = 1;                              // Writes past the end.
    if (MODE == 5) value *= 1 + 1e-6f;                              // Only rounds differently.
    if (MODE == 6) value = NAN;
    if (MODE == 7) return;                                          // Quick, as it does nothing.
#if MODE == 8
    no_such_function();
#endif
    out[i] = value;
}

// Its result does not depend on WORK, but its time does.
kernel void busy(global uint *sums) {
    uint x = get_global_id(0);
    for (int turn = 0; turn < WORK; turn++) x = (x ^ x >> 7) * 2654435761u;
    sums[get_global_id(0)] += 1 + (x == 12345 && get_global_id(0) > 1 << 30);
}

// It traps if it ever meets its own output.
kernel void once(global int *counts) {
    if (counts[get_global_id(0)]++) *(global volatile int *)(ulong)(counts[0] & 8) = 1;
}

kernel void kinds(global double *out, constant short *steps, global const float3 *points,
                  local int *scratch, uchar small, long large, float4 lanes, double exact) {
    scratch[get_local_id(0)] = steps[get_local_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_global_id(0)) return;
    out[0] = scratch[3], out[1] = points[1].x, out[2] = small, out[3] = large;
    out[4] = lanes.x, out[5] = lanes.w, out[6] = exact;
}

typedef float real;
typedef ushort2 pair;
kernel void named(global real *out, real factor, pair places) { out[places.y] = factor; }
