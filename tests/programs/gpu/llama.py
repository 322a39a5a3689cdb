"""Trains a small Llama from transformers, with random weights.

python llama.py eager|compile|graphs STEPS   runs that many steps, each in the NVTX range "step"
python llama.py MODE profiler                prints torch.profiler's kernels by operator, as JSON
python llama.py MODE turns                   prints its pid, and a step time for each count read
python llama.py MODE profiled-turns          does the same under torch.profiler, without stacks
python llama.py MODE marked                  prints the seconds of a step between profiler calls"""

import json
import os
import statistics
import sys
import time
from collections import Counter

import torch
import transformers

mode, job = sys.argv[1:]
torch.manual_seed(0)
config = transformers.LlamaConfig(
    hidden_size=768, intermediate_size=2048, num_hidden_layers=4, num_attention_heads=12
)
model = transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), capturable=mode == "graphs")
tokens = torch.randint(config.vocab_size, (8, 512), device="cuda")
forward = torch.compile(model) if mode == "compile" else model


def train():
    loss = forward(tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


def captured(work):
    """Returns a function that replays `work` as a CUDA graph."""
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = work()

    def replay():
        graph.replay()
        return loss

    return replay


run = captured(train) if mode == "graphs" else train


def step():
    """Returns the seconds that one step took."""
    began = time.perf_counter()
    with torch.cuda.nvtx.range("step"):
        run().item()
    return time.perf_counter() - began


for _ in range(3):
    run().item()
if job == "profiler":
    with torch.profiler.profile() as profile:
        step()
    operators = [event for event in profile.events() if "::" in event.name]
    print(json.dumps(Counter(event.name for event in operators for _ in event.kernels)))
elif job == "marked":
    for left in range(4, -1, -1):  # All steps have one stack, so that the last is nothing new.
        if not left:
            torch.cuda.profiler.start()
        seconds = step()
    torch.cuda.profiler.stop()
    print(seconds)
elif job.endswith("turns"):
    if job == "profiled-turns":
        torch.profiler.profile().start()
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        step()  # Another process has had the caches.
        print(statistics.mean(step() for _ in range(int(line))), flush=True)
    if job == "profiled-turns":
        os._exit(0)  # Its report would take minutes.
else:
    print(f"{1000 * statistics.median(step() for _ in range(int(job))):.2f} ms a step")
