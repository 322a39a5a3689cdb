// c = a * b, for square matrices of n rows. A work-group computes a tile of TILE by TILE elements,
// and each of its work-items ROWS of them.
kernel void matmul(global const float *a, global const float *b, global float *c, int n) {
    local float of_a[TILE][TILE], of_b[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1) * ROWS;
    int column = get_group_id(0) * TILE + x, row = get_group_id(1) * TILE + y;
    float sums[ROWS] = {0};
    for (int start = 0; start < n; start += TILE) {
        for (int r = 0; r < ROWS; r++) {
            of_a[y + r][x] = a[(row + r) * n + start + x];
            of_b[y + r][x] = b[(start + y + r) * n + column];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            for (int r = 0; r < ROWS; r++) sums[r] += of_a[y + r][k] * of_b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int r = 0; r < ROWS; r++) c[(row + r) * n + column] = sums[r];
}
