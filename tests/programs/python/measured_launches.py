"""Launches kernels on range_stand_in.c as argv[1] says, and prints how they ran."""

import ctypes
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

gpu = ctypes.CDLL(os.environ["CARDPROF_CUPTI"])
ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
outcomes = []


def launch(name, blocks=1, label=None):
    outcome = gpu.launch(name.encode(), blocks)
    outcomes.append((label or name, outcome))


def step():
    layer = [(f"layer{n}", None) for n in range(40)] + [("gemm", "short gemm")]
    head = [(f"head{n}", None) for n in range(60)] + [("gemm", "long gemm")]
    for name, label in (*layer * 4, *head):
        launch(name, label=label)


def hot(name="hot", count=20):
    for _ in range(count):
        launch(name)


def listening():
    for _ in range(10):
        launch("listener")
        ctypes.c_int.in_dll(gpu, "is_waiting").value = 0
        time.sleep(0.01)
    hot()


def training():
    for _ in range(12):
        step()


def changing():
    for blocks in range(1, 3000):
        launch("attention", blocks), launch("norm")


def threads():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hot, [f"own{n % 30}" for n in range(120)], [200] * 120))


globals()[sys.argv[1]]()
print(json.dumps([ctypes.c_int.in_dll(gpu, "windows").value, outcomes]))
