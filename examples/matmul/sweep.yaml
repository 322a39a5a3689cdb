# Run it with `cardprof sweep examples/matmul/sweep.yaml`.
files: matmul.cl
kernels: matmul
args:
  a: float[n*n]
  b: float[n*n]
  c: float[n*n]:zeros
  n: 256
defines:
  TILE: [8, 16, 32]
  ROWS: [1, 2, 4, 8]
global: n x n/ROWS
local: TILE x TILE/ROWS
