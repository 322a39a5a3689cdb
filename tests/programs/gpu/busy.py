"""A server whose threads always launch kernels and graphs, and wait for them.

For each line that it reads, it captures another graph, and says if the next results were right.
"""

import sys
import threading
import time

import torch

ones = torch.ones(256, 256, device="cuda")
graphs, answers = [], []


def capture():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode="thread_local")
        total = (ones * 2 + 1).sum()
        graph.capture_end()
    graphs.append((graph, total))


def work(number):
    with torch.cuda.stream(torch.cuda.Stream()):
        while True:
            for graph, total in list(graphs) if number == 0 else ():
                graph.replay()
                answers.append(total.item() == 3 * 65536)
            answers.append((ones @ ones + number).sum().item() == 65536 * (256 + number))


torch.cuda.synchronize()
capture()
threads = [threading.Thread(target=work, args=(n,), daemon=True) for n in range(3)]
for thread in threads:
    thread.start()
while len(answers) < 1000:
    time.sleep(0.01)
print(flush=True)
for _ in sys.stdin:
    capture()
    wanted = len(answers) + 2000
    while len(answers) < wanted and all(thread.is_alive() for thread in threads):
        time.sleep(0.01)
    print("right" if len(answers) >= wanted and all(answers) else "wrong", flush=True)
