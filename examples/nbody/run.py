"""Computes the pull of gravity on each of many bodies in OpenCL, and checks the answer."""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np
import pyopencl as cl

SOFTENING = 0.01  # Added to each squared distance, so that close pairs pull with a finite force.
GROUP = 16
CHECKED = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", type=Path, help="a file that has the kernel `pull`")
    parser.add_argument("--groups", type=int, default=64, help=f"of {GROUP} bodies each")
    parser.add_argument("--seconds", type=float, default=2, help="CPU time to run for")
    arguments = parser.parse_args()
    count = GROUP * arguments.groups

    os.environ["PYOPENCL_NO_CACHE"] = "1"  # A program from its cache has no source lines.
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    program = cl.Program(context, arguments.kernel.read_text())
    pull = cl.Kernel(program.build([f"-DSOFTENING={SOFTENING}f"]), "pull")

    places = np.random.default_rng(1).random((3, count), np.float32)
    x, y, z = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=row) for row in places)
    forces = np.empty((count, 4), np.float32)
    on_device = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, forces.nbytes)

    def steps(number: int) -> list[float]:
        inputs = (x, y, z, on_device, np.int32(count))
        events = [pull(queue, (count,), (GROUP,), *inputs) for _ in range(number)]
        queue.finish()
        return [(event.profile.end - event.profile.start) / 1e9 for event in events]

    times = steps(1)  # Some runtimes compile at the first launch.
    end = time.process_time() + arguments.seconds
    while time.process_time() < end or len(times) < 8:
        times += steps(min(len(times), 64))
    cl.enqueue_copy(queue, forces, on_device)

    apart = places[:, None, :].astype(float) - places[:, :CHECKED, None]
    expected = (apart * ((apart**2).sum(axis=0) + SOFTENING) ** -1.5).sum(axis=2).T
    error = abs(forces[:CHECKED, :3] - expected).max() / abs(expected).max()
    print(f"{count} bodies: {1000 * np.mean(times):.2f} ms a step; largest error {error:.0e}")
    sys.exit(int(not error < 1e-4))


if __name__ == "__main__":
    main()
