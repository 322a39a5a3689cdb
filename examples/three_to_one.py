"""Two OpenCL kernels whose work is 3:1. Prints the runtime's own times, for comparison."""

import argparse
from statistics import median

import numpy as np
import pyopencl as cl

SOURCE = """
#define CHURN(rounds)                                   \\
    float x = data[get_global_id(0)];                   \\
    for (int i = 0; i < (rounds); i++) x = x * x - 1.9f; \\
    data[get_global_id(0)] = x;

kernel void heavy(global float *data, int rounds) { CHURN(3 * rounds) }
kernel void light(global float *data, int rounds) { CHURN(rounds) }
"""
ITEMS, GROUP, ROUNDS = 4096, 64, 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="kernel time to run for")
    seconds = parser.parse_args().seconds

    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    start = np.linspace(0.1, 0.9, ITEMS, dtype=np.float32)
    data = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=start)
    program = cl.Program(context, SOURCE).build()
    kernels = {name: cl.Kernel(program, name) for name in ("heavy", "light")}

    def launch(name: str, rounds: int) -> float:
        event = kernels[name](queue, (ITEMS,), (GROUP,), data, np.int32(rounds))
        event.wait()
        return (event.profile.end - event.profile.start) / 1e9

    for name in kernels:
        launch(name, 1)  # Some runtimes compile at the first launch.
    rounds = ROUNDS
    pairs: list[dict[str, float]] = []
    while seconds > 0:
        pairs.append(times := {name: launch(name, rounds) for name in kernels})
        seconds -= sum(times.values())
        if times["light"] < 0.02:  # Long enough for the cost of a launch not to matter.
            rounds *= 2

    print(f"device: {context.devices[0].platform.name}")
    for name in kernels:
        # Event times include any wait for a core, so a sum would follow the few disturbed launches.
        share = median(times[name] / sum(times.values()) for times in pairs)
        print(f"{name}: {sum(times[name] for times in pairs):.3f} s, typically {share:.1%}")


if __name__ == "__main__":
    main()
