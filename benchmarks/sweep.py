"""Times single ops in Kiln and in eager PyTorch, checks that they agree, and prints the worst ratios first.

A FILTER is a regular expression that is searched for in a call's description. Without one, all calls run.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file

from report import duration
from results import BenchmarkError
from sweep_call import Call
from sweep_table import all_calls
from torch_timing import device_for, do_nothing, median_seconds

BATCH_SECONDS = 0.005


class Timing(NamedTuple):
    call: Call
    kiln: float
    peer: float

    @property
    def speed_up(self) -> float:
        return self.peer / self.kiln


class KilnSide:
    """A process of its own, which is idle while PyTorch runs."""

    def __init__(self, process: subprocess.Popen[str], folder: Path) -> None:
        self.process = process
        self.folder = folder
        self.about = self.answer()

    def answer(self) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise ChildProcessError(f"Kiln's side ended with status {self.process.wait()}")
        return json.loads(line)

    def measure(self, call: Call, stored: dict[str, torch.Tensor]) -> tuple[float, list[torch.Tensor]]:
        save_file(stored, self.folder / "inputs.safetensors")
        tensors = [
            {
                "key": str(i),
                "name": name,
                "axes": data.axes,
                "is_leaf": call.has_backward and data.has_gradient,
            }
            for i, (name, data) in enumerate(call.data())
        ]
        values = {name: value for name, value in call.arguments.items() if name not in dict(call.data())}
        request = {"op": call.op, "tensors": tensors, "values": values, "batch_seconds": BATCH_SECONDS}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = self.answer()
        if "error" in answer:
            raise BenchmarkError(answer["error"])
        results = load_file(self.folder / "results.safetensors")
        return answer["seconds"], [results[str(i)] for i in range(len(results))]


def check(call: Call, found: list[torch.Tensor], wanted: list[torch.Tensor]) -> None:
    """The bounds are loose, since they only show that both sides did the same work."""
    if len(found) != len(wanted):
        raise BenchmarkError(f"Kiln has {len(found)} results and PyTorch {len(wanted)}")
    tolerance = 5e-2 if any(data.dtype in ("f16", "bf16") for _, data in call.data()) else 2e-3
    for i, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        theirs = (torch.view_as_real(theirs.resolve_conj()) if theirs.is_complex() else theirs).detach().cpu()
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise BenchmarkError(
                f"result {i} is {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}"
            )
        distance, norm = ((ours.double() - theirs.double()).norm().item(), theirs.double().norm().item())
        if not call.is_random and not distance <= tolerance * norm:
            raise BenchmarkError(f"result {i} is off by {distance / (norm or math.nan):.1e} of its norm")


def measure(call: Call, kiln: KilnSide, device: torch.device) -> Timing:
    torch.manual_seed(0)
    data = [item for _, item in call.data()]
    stored = {str(i): item.stored() for i, item in enumerate(data)}
    tensors = [
        tensor.to(device).permute(item.axes).requires_grad_(call.has_backward and item.has_gradient)
        for tensor, item in zip(stored.values(), data, strict=True)
    ]
    forward = call.in_pytorch(tensors)
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    if leaves:
        output = forward()[0]
        stored["gradient"] = torch.randn(output.shape, dtype=output.dtype)
        gradient = stored["gradient"].to(device)

    def run() -> list[torch.Tensor]:
        results = forward()
        if leaves:
            results += torch.autograd.grad(results[0], leaves, gradient)
        if device.type == "cuda":
            torch.cuda.synchronize()
        return results

    seconds, results = kiln.measure(call, stored)
    check(call, results, run())
    return Timing(call, seconds, median_seconds(run, do_nothing, BATCH_SECONDS))


def in_turns(call: Call, kiln: KilnSide, device: torch.device, rounds: int) -> Timing:
    turns = [measure(call, kiln, device) for _ in range(rounds)]
    return Timing(call, statistics.median(t.kiln for t in turns), statistics.median(t.peer for t in turns))


def print_table(timings: list[Timing]) -> None:
    print("| Speed-up | Kiln | PyTorch | Call |\n|---|---|---|---|")
    for timing in sorted(timings, key=lambda timing: timing.speed_up):
        print(
            f"| {timing.speed_up:.2f} | {duration(timing.kiln)} | {duration(timing.peer)} | {timing.call} |"
        )
    ratios = [timing.speed_up for timing in timings]
    slow = sum(ratio < 0.5 for ratio in ratios)
    print(f"\n{len(ratios)} calls: geometric mean {statistics.geometric_mean(ratios):.2f}", end="")
    print(f", and {slow} that take more than twice PyTorch's time")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev sweep", description=__doc__)
    parser.add_argument("program", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("filters", nargs="*", type=re.compile, metavar="FILTER")
    parser.add_argument("--device", default="cpu", help="Kiln's name for it (default: cpu)")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each call, whose median counts")
    given = parser.parse_intermixed_args()
    if given.rounds < 1:
        raise BenchmarkError(f"--rounds: expected 1 or more, got {given.rounds}")
    filters = given.filters or [re.compile("")]
    calls = [call for call in all_calls() if any(pattern.search(str(call)) for pattern in filters)]
    if not calls:
        raise BenchmarkError("no call matches")

    timings = []
    with tempfile.TemporaryDirectory() as folder:
        command = given.program.absolute(), folder, "--device", given.device
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            kiln = KilnSide(process, Path(folder))
            torch.set_num_threads(kiln.about["threads"])
            for call in calls:
                try:
                    timings.append(in_turns(call, kiln, device_for(kiln.about["device"]), given.rounds))
                except (BenchmarkError, RuntimeError) as error:
                    print(f"error: {call}: {error}", file=sys.stderr)
    print(
        f"device {kiln.about['device']}, {kiln.about['threads']} CPU threads, PyTorch {torch.__version__}\n"
    )
    if timings:
        print_table(timings)
    if not given.filters:
        print("Without a row:", *sorted(set(kiln.about["ops"]) - {call.op for call in calls}))
    return 0 if len(timings) == len(calls) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
