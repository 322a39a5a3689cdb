// The pull on one body from all the others, which have a mass of 1.
kernel void pull(global const float *x, global const float *y, global const float *z,
                 global float4 *force, int count) {
    size_t me = get_global_id(0);
    float fx = 0, fy = 0, fz = 0;
    for (int other = 0; other < count; other++) {
        float dx = x[other] - x[me], dy = y[other] - y[me], dz = z[other] - z[me];
        float square = dx * dx + dy * dy + dz * dz + SOFTENING;
        float strength = pow(square, -1.5f);
        fx += dx * strength, fy += dy * strength, fz += dz * strength;
    }
    force[me] = (float4)(fx, fy, fz, 0);
}
