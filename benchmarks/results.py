"""What the two sides measure, and how their times are compared."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class BenchmarkError(Exception):
    """A workload could not be measured, or its two sides disagree."""


@dataclass(frozen=True)
class Workload:
    """One line of `kiln_bench list`. workload.hpp describes the fields."""

    name: str
    group: str
    is_model: bool
    sizes: Sequence[int]
    applies: bool
    label: str
    work: str


class Time(NamedTuple):
    # The mode tells how a peer ran, such as "eager". It is empty for Kiln's own time.
    mode: str
    seconds: float
    # A workload may time several parts, such as layers, each of which gets a row.
    part: str = ""
    note: str = ""
    # JSON has null in place of a loss that is not finite.
    losses: Sequence[float | None] = ()
    uses_half: bool = False
    peak_bytes: int = 0
    is_random: bool = False
    # This is the time of a training step without `capture`.
    plain_seconds: float = 0


@dataclass(frozen=True)
class Row:
    workload: Workload
    kiln: Time
    # The fastest peer comes first.
    peers: list[Time]
    # These are the seconds of a model's first step with empty caches and with warm ones.
    first_steps: Sequence[float]

    @property
    def speed_up(self) -> float:
        return self.peers[0].seconds / self.kiln.seconds

    def loss_difference(self) -> float:
        """Returns the largest relative difference from a peer's loss, or infinity if a loss is not finite."""
        return max(
            abs(ours - theirs) / (abs(theirs) or 1) if ours is not None and theirs is not None else math.inf
            for peer in self.peers
            for ours, theirs in zip(self.kiln.losses, peer.losses, strict=True)
        )

    def check_losses(self, on_gpu: bool) -> None:
        tolerance = 1e-4 if not on_gpu else 1e-2 if self.kiln.uses_half else 2e-3
        if self.kiln.is_random:
            tolerance = 1e-2
        if self.workload.is_model and self.peers and self.loss_difference() > tolerance:
            theirs = "; ".join(f"{peer.losses} ({peer.mode})" for peer in self.peers)
            raise BenchmarkError(f"Kiln's losses are {self.kiln.losses}, but PyTorch's {theirs}")


def rows_of(workload: Workload, times: list[Time], first_steps: Sequence[float]) -> list[Row]:
    """Gives each part a row, in which each mode has its median time over the rounds."""
    parts: dict[str, dict[str, list[Time]]] = {}
    for time in times:
        parts.setdefault(time.part, {}).setdefault(time.mode, []).append(time)
    rows = []
    for modes in parts.values():
        medians = {
            mode: rounds[0]._replace(seconds=statistics.median(time.seconds for time in rounds))
            for mode, rounds in modes.items()
        }
        kiln = medians.pop("")
        rows.append(Row(workload, kiln, sorted(medians.values(), key=lambda time: time.seconds), first_steps))
    return rows
