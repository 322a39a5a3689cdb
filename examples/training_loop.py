"""A slow training loop, and its two repairs. docs/guide/training-loop.md follows it.

It needs PyTorch and a CUDA GPU. It trains a small language model on random tokens.
"""

import argparse
import random
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

WORDS, WIDTH, BATCH, LENGTH = 8192, 256, 32, 256
MASK, MASKED_SHARE = 0, 0.15
WARM_UP_STEPS, STEPS = 10, 200


def mask_each_token(tokens: Tensor) -> Tensor:
    masked = tokens.clone()
    for row in range(BATCH):
        for column in range(LENGTH):
            if random.random() < MASKED_SHARE:
                masked[row, column] = MASK
    return masked


def mask_at_once(tokens: Tensor) -> Tensor:
    return tokens.masked_fill(torch.rand(tokens.shape) < MASKED_SHARE, MASK)


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    """Returns a function that replays all of the step's launches with one call."""
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mask-at-once", action="store_true", help="the first repair")
    parser.add_argument("--graph", action="store_true", help="the second repair")
    options = parser.parse_args()

    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *layers, nn.Linear(WIDTH, WORDS))
    model.to("cuda", torch.bfloat16)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True, capturable=True)
    inputs, targets = torch.zeros(2, BATCH, LENGTH, dtype=torch.long, device="cuda")
    torch.cuda.synchronize()

    def train() -> None:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
        loss.backward()
        optimiser.step()

    mask = mask_at_once if options.mask_at_once else mask_each_token
    step = as_graph(train) if options.graph else train

    def run(steps: int) -> None:
        for _ in range(steps):
            tokens = torch.randint(1, WORDS, (BATCH, LENGTH))
            inputs.copy_(mask(tokens))
            targets.copy_(tokens)
            step()
        torch.cuda.synchronize()

    run(WARM_UP_STEPS)
    start = time.perf_counter()
    with torch.cuda.nvtx.range("training"):
        run(STEPS)
    print(f"{1000 * (time.perf_counter() - start) / STEPS:.2f} ms a step")


if __name__ == "__main__":
    main()
