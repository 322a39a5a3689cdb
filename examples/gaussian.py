"""Solves a dense linear system by Gaussian elimination in OpenCL, and checks the answer."""

import argparse
import sys

import numpy as np
import pyopencl as cl

# Each row of the matrix is followed by its right-hand side. No pivoting is needed, because the
# matrix is diagonally dominant.
SOURCE = """
// How much of the pivot's row to take from each row below it.
kernel void fan1(global const float *rows, global float *factors, int size, int pivot) {
    int row = get_global_id(0), width = size + 1;
    if (row > pivot && row < size)
        factors[row] = rows[row * width + pivot] / rows[pivot * width + pivot];
}

// Takes it.
kernel void fan2(global float *rows, global const float *factors, int size, int pivot) {
    int column = get_global_id(0), row = get_global_id(1), width = size + 1;
    if (row > pivot && row < size && column >= pivot && column < width)
        rows[row * width + column] -= factors[row] * rows[pivot * width + column];
}
"""
GROUP = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1536, help="number of equations")
    size = parser.parse_args().size

    random = np.random.default_rng(1)
    matrix = random.random((size, size), np.float32) + size * np.eye(size, dtype=np.float32)
    expected = random.random(size, np.float32)
    rows = np.column_stack([matrix, (matrix * expected).sum(axis=1)])

    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    program = cl.Program(context, SOURCE).build()
    fan1, fan2 = cl.Kernel(program, "fan1"), cl.Kernel(program, "fan2")
    flags = cl.mem_flags
    on_device = cl.Buffer(context, flags.READ_WRITE | flags.COPY_HOST_PTR, hostbuf=rows)
    factors = cl.Buffer(context, flags.READ_WRITE, 4 * size)

    padded = (size // GROUP + 1) * GROUP
    for pivot in range(size - 1):
        arguments = (on_device, factors, np.int32(size), np.int32(pivot))
        fan1(queue, (padded,), (GROUP,), *arguments)
        fan2(queue, (padded, padded), (GROUP, GROUP), *arguments)
    cl.enqueue_copy(queue, rows, on_device)

    solution = np.zeros(size)
    for row in reversed(range(size)):
        known = (rows[row, row + 1 : size] * solution[row + 1 :]).sum()
        solution[row] = (rows[row, size] - known) / rows[row, row]
    error = abs(solution - expected).max()
    print(
        f"solved {size} equations on {context.devices[0].platform.name}; largest error {error:.1e}"
    )
    sys.exit(int(not error < 1e-3))


if __name__ == "__main__":
    main()
