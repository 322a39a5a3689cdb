"""The GPU programs of advice_gpu.py: work from packages, as it is and with the advice followed.

python advice_gpu_programs.py run NAME       runs one as it is, to be recorded
python advice_gpu_programs.py time NAME...   prints each one's seconds before and after, as JSON
"""

import json
import sys
import time
from collections.abc import Callable
from statistics import median

Work = Callable[[], object]
# A round of the program as it is, one with the advice followed, and a wait for the device.
Program = tuple[Work, Work, Work]

_ROUNDS, _RECORDED_S = 7, 1.5


def llama() -> Program:
    import torch
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=768, intermediate_size=2048, num_hidden_layers=4, num_attention_heads=12
    )
    model = transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
    tokens = torch.randint(config.vocab_size, (4, 512), device="cuda")

    def step() -> None:
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return step, graph.replay, torch.cuda.synchronize


def logged_loss() -> Program:
    import torch

    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True).cuda()
    optimizer = torch.optim.SGD(layer.parameters(), lr=1e-3)
    embedding = torch.nn.Embedding(1000, 512).cuda()
    rows = torch.utils.data.TensorDataset(torch.randint(1000, (16 * 2048, 8)))
    loader = torch.utils.data.DataLoader(rows, batch_size=2048, shuffle=True)

    def epoch(reads_each_loss: bool) -> float:
        total = 0.0
        for (batch,) in loader:
            loss = layer(embedding(batch.cuda())).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.item() if reads_each_loss else loss.detach()
        return float(total)

    return lambda: epoch(True), lambda: epoch(False), torch.cuda.synchronize


def loaded_images() -> Program:
    import torch

    model = torch.nn.Conv2d(3, 64, 7, stride=4).cuda()
    images = torch.rand(1024, 3, 224, 224)

    def epoch(pins: bool) -> Work:
        loader = torch.utils.data.DataLoader(
            images, batch_size=32, num_workers=6, persistent_workers=True, pin_memory=pins
        )
        return lambda: [model(batch.cuda(non_blocking=pins)).sum().detach() for batch in loader]

    return epoch(False), epoch(True), torch.cuda.synchronize


def resnet() -> Program:
    import torch
    import torchvision

    model = torchvision.models.resnet18().cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    pageable, labels = torch.randn(64, 3, 224, 224), torch.zeros(64, dtype=torch.long).cuda()
    pinned = pageable.pin_memory()

    def step(batch: "torch.Tensor") -> None:
        torch.nn.functional.cross_entropy(model(batch.cuda()), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return lambda: step(pageable), lambda: step(pinned), torch.cuda.synchronize


def spectra() -> Program:
    import cupy
    import cupyx
    import numpy

    signals = cupy.ones((2048, 4096), cupy.complex64)
    pageable = numpy.ones(signals.shape, signals.dtype)
    pinned = cupyx.empty_like_pinned(pageable)
    return (
        lambda: cupy.fft.fft(signals).get(out=pageable),
        lambda: cupy.fft.fft(signals).get(out=pinned),
        cupy.cuda.Device().synchronize,
    )


def adamw() -> Program:
    import torch

    weights = [torch.zeros(1 << 27, device="cuda", requires_grad=True) for _ in range(4)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    plain, fused = torch.optim.AdamW(weights), torch.optim.AdamW(weights, fused=True)
    return plain.step, fused.step, torch.cuda.synchronize


def long_softmax() -> Program:
    import torch

    rows = torch.ones(8, 1 << 24, device="cuda")
    return (
        lambda: rows.softmax(1),
        lambda: (rows - rows.view(8, 1024, -1).logsumexp(2).logsumexp(1, True)).exp(),
        torch.cuda.synchronize,
    )


def transposed_sum() -> Program:
    import torch

    first, second = torch.ones(2, 16384, 16384, device="cuda")
    stored_transposed = second.T.contiguous()
    return lambda: first + second.T, lambda: first + stored_transposed, torch.cuda.synchronize


def seconds(work: Work, wait: Work) -> float:
    began = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - began


if __name__ == "__main__":
    job, *names = sys.argv[1:]
    for name in names:
        before, after, wait = globals()[name]()
        if job == "run":
            seconds(before, wait)
            spent = 0.0
            while spent < _RECORDED_S:
                spent += seconds(before, wait)
        else:
            rounds = [(seconds(before, wait), seconds(after, wait)) for _ in range(_ROUNDS)]
            print(json.dumps([name, *map(median, zip(*rounds, strict=True))]), flush=True)
