// c = a * b, for square matrices of n rows. A block computes a tile of TILE by TILE elements,
// and each of its threads ROWS of them.
extern "C" __global__ void matmul(const float *a, const float *b, float *c, int n) {
    __shared__ float of_a[TILE][TILE], of_b[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y * ROWS;
    int column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    float sums[ROWS] = {0};
    for (int start = 0; start < n; start += TILE) {
        for (int r = 0; r < ROWS; r++) {
            of_a[y + r][x] = a[(row + r) * n + start + x];
            of_b[y + r][x] = b[(start + y + r) * n + column];
        }
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            for (int r = 0; r < ROWS; r++) sums[r] += of_a[y + r][k] * of_b[k][x];
        __syncthreads();
    }
    for (int r = 0; r < ROWS; r++) c[(row + r) * n + column] = sums[r];
}
