"""How PyTorch's side of every benchmark is run and timed."""

import statistics
import time
from collections.abc import Callable

import torch

Call = Callable[[], object]


def device_for(name: str) -> torch.device:
    """Takes Kiln's name. PyTorch has no Vulkan, so its side then runs on CUDA."""
    return torch.device(name.split("-")[0].replace("vulkan", "cuda"))


def median_seconds(call: Call, finish: Call, shortest_batch_seconds: float = 0.05) -> float:
    """The same method as in timing.hpp."""

    def time_batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        finish()
        return time.perf_counter() - start

    time_batch(5)
    calls = 1
    while time_batch(calls) < shortest_batch_seconds:
        calls *= 2
    return statistics.median(time_batch(calls) / calls for _ in range(9))


def do_nothing() -> None:
    pass


def time_each_result(compute: Call, device: torch.device) -> float:
    """Waits for the device after each call, as Kiln's side must."""
    wait = torch.cuda.synchronize if device.type == "cuda" else do_nothing

    def call() -> None:
        compute()
        wait()

    return median_seconds(call, do_nothing)


def as_graph(call: Call) -> Call:
    """Records `call` in a CUDA graph, after a warm-up on a side stream, and returns what replays it."""
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def compiled(function: Callable[..., torch.Tensor], autotunes: bool = False) -> Callable[..., torch.Tensor]:
    # Otherwise a second use of one function would be compiled for dynamic shapes.
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, mode="max-autotune-no-cudagraphs" if autotunes else None)
