"""The registry of PyTorch's twins of Kiln's workloads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from results import Time


@dataclass(frozen=True)
class Run:
    """What one process is asked to do."""

    device: torch.device
    kiln_device: str
    # This folder holds what Kiln's side wrote for the twin.
    folder: Path
    build_folder: Path
    mode: str
    compile_only: bool


# A twin takes a Run and the workload's sizes. It gives a Time, or its first fields, for each variant.
Function = Callable[..., Iterable[Time | tuple[str, float]]]
AnyFunction = TypeVar("AnyFunction", bound=Function)


@dataclass(frozen=True)
class Twin:
    function: Function
    # Each mode is run in a process of its own.
    cpu_modes: Sequence[str]
    gpu_modes: Sequence[str]


TWINS: dict[str, Twin] = {}


def twin(
    *names: str, cpu_modes: Sequence[str] = ("",), gpu_modes: Sequence[str] = ("",)
) -> Callable[[AnyFunction], AnyFunction]:
    def register(function: AnyFunction) -> AnyFunction:
        TWINS.update(dict.fromkeys(names, Twin(function, cpu_modes, gpu_modes)))
        return function

    return register


def model_twin(name: str, *layouts: str) -> Callable[[AnyFunction], AnyFunction]:
    """Registers a whole model in all of PyTorch's modes, and each of them in each layout: NCHW or NHWC."""

    def in_layouts(*modes: str) -> Sequence[str]:
        return [f"{mode}, {layout}" for mode in modes for layout in layouts] or modes

    gpu_modes = in_layouts("eager", "compiled", "compiled, graphed")
    return twin(name, cpu_modes=in_layouts("eager"), gpu_modes=gpu_modes)
