"""An OpenCL server. It builds its kernel at the start, and then runs each line of its input.

Each line is an expression, whose value is the answer.
"""

import os
import subprocess
import sys
import time

import numpy as np
import pyopencl as cl

SOURCE = """
__kernel void churn(__global float *values) {
    float value = values[get_global_id(0)];
    for (int i = 0; i < ROUNDS; i++) value = value * 0.999f + 0.5f;  // The hot line.
    values[get_global_id(0)] = value;
}
"""

queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
values = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.ones(64, np.float32))
churn = cl.Program(context, SOURCE).build("-DROUNDS=20000").churn


def launch(count):
    for _ in range(count):
        churn(queue, (64,), (16,), values).wait()


def think(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def captured(count, name=None):
    import cardprof

    with cardprof.capture(name):
        launch(count)


def in_child(line):
    return subprocess.run([sys.executable, __file__], input=line, text=True, stdout=-3).returncode


def has_profiling():
    return bool(queue.properties & cl.command_queue_properties.PROFILING_ENABLE)


launch(1)
print(os.getpid(), flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
