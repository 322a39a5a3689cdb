"""torch in children of multiprocessing, none of which runs its exit handlers.

python workers.py [profiler]

With `profiler`, each child prints the commands that torch's profiler saw.
"""

import contextlib
import multiprocessing
import os
import sys
import time

import torch

STEPS = 200


def work():
    is_profiled = "profiler" in sys.argv
    with torch.profiler.profile() if is_profiled else contextlib.nullcontext() as profile:
        values = torch.zeros(1, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            values.cos_().tanh_()
        for _ in range(5):
            graph.replay()
        for _ in range(STEPS):
            values.sin_().item()
    if is_profiled:
        print(sum(event.device_type.name == "CUDA" for event in profile.events()), flush=True)


def work_and_exec():
    work()
    os.execvp("true", ["true"])


def work_and_linger(done):
    work()
    done.send(None)
    time.sleep(60)


def run(context, target):
    (child := context.Process(target=target)).start()
    child.join()
    assert child.exitcode == 0


if __name__ == "__main__":
    for method in ("fork", "forkserver", "spawn"):
        run(multiprocessing.get_context(method), work)
    forking = multiprocessing.get_context("fork")
    run(forking, work_and_exec)
    with forking.Pool(1) as pool:  # Leaving the block sends SIGTERM to a worker that is busy.
        pool.apply(work)
        pool.apply_async(time.sleep, (60,))
    ours, theirs = forking.Pipe()
    (child := forking.Process(target=work_and_linger, args=(theirs,))).start()
    ours.recv()
    child.kill()
    child.join()
