"""Steps of training in torch, with cuBLAS's kernels and one in Triton.

python training.py [profiler]
"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def squash(values, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(values + places, mask=places < count).to(tl.float32)
    for _ in range(64):
        x = tl.sin(x) * 1.01
    tl.store(values + places, x.to(tl.bfloat16), mask=places < count)


def train():
    layers = torch.nn.Linear(4096, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 4096)
    model = torch.nn.Sequential(*layers).to("cuda", torch.bfloat16)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(30):
        batch = torch.randn(8192, 4096, device="cuda", dtype=torch.bfloat16)
        with torch.cuda.nvtx.range("prepare"):
            squash[(batch.numel() // 1024,)](batch, batch.numel(), BLOCK=1024)
        with torch.cuda.nvtx.range("forward"):
            loss = torch.nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    print("loss", loss.item())


if len(sys.argv) > 1:
    with torch.profiler.profile() as profile:
        train()
    print("profiled", sum(event.device_type.name == "CUDA" for event in profile.events()))
else:
    train()
