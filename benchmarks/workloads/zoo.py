"""What the twins of the zoo share. Each model's `forward` returns the loss, as on Kiln's side."""

from collections.abc import Callable
from itertools import pairwise

from torch import nn

from results import Time
from torch_step import Step
from torch_twin import Run, twin


def mlp(activation: type[nn.Module], *widths: int) -> nn.Sequential:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), activation())]
    return nn.Sequential(*layers[:-1])


def several(count: int, make: Callable[[], nn.Module]) -> nn.ModuleList:
    return nn.ModuleList(make() for _ in range(count))


def register(name: str, make: Callable[..., nn.Module], layout: str = "", compiles: bool = True) -> None:
    """Registers the model that `make` builds from the workload's sizes."""

    def train(run: Run, *sizes: int) -> list[Time]:
        step = Step(run, make(*sizes))
        return step.train(lambda: step.model(*step.batch))

    suffix = f", {layout}" if layout else ""
    graphed = "compiled, graphed" if compiles else "eager, graphed"
    cpu_modes = [mode + suffix for mode in (("eager", "compiled") if compiles else ("eager",))]
    twin(name, cpu_modes=cpu_modes, gpu_modes=[f"eager{suffix}", graphed + suffix])(train)
