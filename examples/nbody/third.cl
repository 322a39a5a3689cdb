static float sum(float8 v) { return dot(v.lo + v.hi, (float4)1); }

// The pull on one body from all the others, which have a mass of 1.
kernel void pull(global const float *x, global const float *y, global const float *z,
                 global float4 *force, int count) {
    size_t me = get_global_id(0);
    float8 fx = 0, fy = 0, fz = 0;
    for (int other = 0; other < count / 8; other++) {
        float8 dx = ((global const float8 *)x)[other] - x[me];
        float8 dy = ((global const float8 *)y)[other] - y[me];
        float8 dz = ((global const float8 *)z)[other] - z[me];
        float8 square = dx * dx + dy * dy + dz * dz + SOFTENING;
        float8 strength = 1 / (square * sqrt(square));
        fx += dx * strength, fy += dy * strength, fz += dz * strength;
    }
    force[me] = (float4)(sum(fx), sum(fy), sum(fz), 0);
}
