"""Ranks average a tensor in turns, and rank 1 first has more to compute."""

import time

import torch
from torch import distributed


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def augment():
    spin(0.12)


distributed.init_process_group("gloo")
values = torch.ones(1 << 18)
for _ in range(25):
    spin(0.005)
    if distributed.get_rank() == 1:
        augment()
    distributed.all_reduce(values)
distributed.destroy_process_group()
