"""The twins of science.cpp."""

from collections.abc import Iterator
from functools import partial

import torch
from torch.nn import functional

from torch_timing import as_graph, compiled, time_each_result
from torch_twin import Run, twin

Times = Iterator[tuple[str, float]]


@twin("solve_3x3")
def tiny_solves(run: Run, count: int) -> Times:
    a = torch.randn(count, 3, 3, device=run.device) + 6 * torch.eye(3, device=run.device)
    b = torch.randn(count, 3, device=run.device)
    yield "eager", time_each_result(partial(torch.linalg.solve, a, b), run.device)


@twin("svd_3x3")
def tiny_svds(run: Run, count: int) -> Times:
    a = torch.randn(count, 3, 3, device=run.device)
    yield "eager", time_each_result(partial(torch.linalg.svd, a), run.device)


@twin("cholesky")
def cholesky(run: Run, size: int) -> Times:
    root = torch.randn(size, size, device=run.device)
    a = root @ root.T + size * torch.eye(size, device=run.device)
    yield "eager", time_each_result(partial(torch.linalg.cholesky, a), run.device)


@twin("rfft")
def rffts(run: Run, count: int) -> Times:
    signals = torch.randn(count, 4096, device=run.device)
    yield "eager", time_each_result(partial(torch.fft.rfft, signals), run.device)


@twin("per_sample_gradients")
def per_sample_gradients(run: Run, batch: int) -> Times:
    def loss(w: list[torch.Tensor], x: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        hidden = functional.linear(functional.linear(x, w[0], w[1]).relu(), w[2], w[3]).relu()
        return functional.cross_entropy(functional.linear(hidden, w[4], w[5]), label)

    weights = []
    for rows, columns in (256, 784), (256, 256), (10, 256):
        weights += [
            torch.randn(rows, columns, device=run.device) / columns**0.5,
            torch.zeros(rows, device=run.device),
        ]
    arguments = (
        weights,
        torch.randn(batch, 784, device=run.device),
        torch.randint(10, [batch], device=run.device),
    )
    gradients_of = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))
    yield "eager", time_each_result(partial(gradients_of, *arguments), run.device)
    if run.device.type == "cuda":
        yield (
            "compiled, graphed",
            time_each_result(as_graph(partial(compiled(gradients_of), *arguments)), run.device),
        )
