"""Trains a small layer of PyTorch's on the CPU, whose operators are too short for many threads."""

import torch

layer = torch.nn.TransformerEncoderLayer(64, 4, 128)
tokens = torch.rand(20, 32, 64)
for _ in range(100):
    layer(tokens).sum().backward()
