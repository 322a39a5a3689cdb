files: [one.cl, two.cl]
kernels: scale
source: edited.cl
args:
  data: float:input.npy
  n: [64, 128]
defines:
  TILE: [8, 16]
expect:
  data: output.npy
global: n
local: [TILE, auto]
shared: 4*TILE
only: TILE <= n
include: headers
options: -cl-mad-enable
device: cpu
budget: 60
timeout: 5
precision: 3
tolerance: 0.001
