"""Runs whole models in Kiln and in PyTorch, checks that their losses agree, and writes a table and a chart.

A WORKLOAD is NAME or NAME:BATCH:WIDTH. The width of a ResNet is that of its images.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    batch: int
    width: int
    layouts: tuple[str, ...] = ()
    uses_half: bool = False

    def modes(self, on_gpu: bool) -> list[str]:
        ways = ["eager", "compiled", "compiled, graphed"] if on_gpu and self.name != "generation" else ["eager"]
        return [f"{way}, {layout}" for way in ways for layout in self.layouts] or ways

    @property
    def label(self) -> str:
        return f"{self.title}, batch {self.batch}, width {self.width}"


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("cnn", "Small CNN step", 128, 32, ("NCHW", "NHWC")),
        Workload("small_gpt", "Small GPT step", 16, 128),
        Workload("resnet18_inference", "ResNet-18 inference", 16, 224, ("NHWC",)),
        Workload("gpt2", "GPT-2 step", 16, 768, uses_half=True),
        Workload("resnet50", "ResNet-50 step", 128, 224, ("NHWC",), uses_half=True),
        Workload("generation", "GPT-2, 256 new tokens", 1, 768, uses_half=True),
    )
}
ON_CPU = "cnn", "small_gpt", "resnet18_inference"
ON_GPU = "cnn", "gpt2", "resnet50", "generation"


@dataclass(frozen=True)
class Side:
    """The median over the rounds."""

    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Comparison:
    workload: Workload
    kiln: Side
    peers: dict[str, Side]
    loss_difference: float
    cold_start: float
    warm_start: float

    @property
    def best_mode(self) -> str:
        return min(self.peers, key=lambda mode: self.peers[mode].seconds)

    @property
    def speed_up(self) -> float:
        return self.peers[self.best_mode].seconds / self.kiln.seconds


def parse_workload(text: str) -> Workload:
    name, *sizes = text.split(":")
    if name not in WORKLOADS or len(sizes) not in (0, 2) or not all(size.isdigit() for size in sizes):
        raise argparse.ArgumentTypeError(f"expected NAME or NAME:BATCH:WIDTH of {', '.join(WORKLOADS)}, got '{text}'")
    return replace(WORKLOADS[name], batch=int(sizes[0]), width=int(sizes[1])) if sizes else WORKLOADS[name]


def result_of(*command: object, cache: str) -> dict[str, Any]:
    """Each side has a process of its own, so that neither finds the other's threads or memory."""
    words = [str(word) for word in command]
    # NVRTC keeps what it compiled in the driver's cache, so that must start empty too.
    caches = {"KILN_CACHE_DIR": cache, "CUDA_CACHE_PATH": f"{cache}/driver"}
    done = subprocess.run(words, stdout=subprocess.PIPE, env={**os.environ, **caches}, check=False)
    if done.returncode != 0:
        sys.exit(f"error: failed: {' '.join(words)}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(workload: Workload, program: Path, device: str, rounds: int, out: Path) -> Comparison:
    on_gpu = not device.startswith("cpu")
    tolerance = 1e-4 if not on_gpu else 1e-2 if workload.uses_half else 2e-3
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        kiln = program, workload.name, workload.batch, workload.width, folder, "--device", device
        peer = sys.executable, HERE / "torch_workload.py", workload.name, workload.width, folder, device
        cold, warm = (result_of(*kiln, "--first-only", 1, cache=cache)["seconds"] for _ in range(2))
        commands = {"Kiln": kiln, **{mode: (*peer, mode) for mode in workload.modes(on_gpu)}}
        runs: dict[str, list[dict[str, Any]]] = {side: [] for side in commands}
        for _ in range(rounds):
            for side, command in commands.items():
                runs[side].append(result_of(*command, cache=cache))
        for file in "profile.txt", "trace.json":
            name = f"{workload.name}-{workload.batch}-{workload.width}-{file}"
            (out / name).write_bytes((Path(folder) / file).read_bytes())

    ours, worst = runs["Kiln"][0]["losses"], 0.0
    for side, results in runs.items():
        theirs = results[0]["losses"]
        for a, b in zip(ours, theirs, strict=True):
            if a is None or not math.isclose(a, b, rel_tol=tolerance):
                sys.exit(f"error: {workload.label}: Kiln's losses are {ours}, but those of PyTorch {side} {theirs}")
            worst = max(worst, abs(a - b) / abs(b))
    sides = {
        side: Side(statistics.median(result["seconds"] for result in results), results[0]["bytes"])
        for side, results in runs.items()
    }
    return Comparison(workload, sides.pop("Kiln"), sides, worst, cold, warm)


def row(comparison: Comparison) -> str:
    def cell(side: Side) -> str:
        return f"{side.seconds * 1e3:.4g} ms" + (f", {side.peak_bytes / 2**20:,.0f} MiB" if side.peak_bytes else "")

    best = comparison.best_mode
    cells = (
        comparison.workload.label,
        cell(comparison.kiln),
        f"{cell(comparison.peers[best])} ({best})",
        f"{comparison.speed_up:.2f}",
        f"{comparison.loss_difference:.0e}",
        f"{comparison.cold_start:.2f} s, {comparison.warm_start:.2f} s",
    )
    return f"| {' | '.join(cells)} |"


def save_chart(comparisons: list[Comparison], title: str, file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1.1 + 0.35 * len(comparisons)), layout="constrained")
    axes = figure.subplots()
    speed_ups = [comparison.speed_up for comparison in comparisons]
    colours = ["#c8552d" if speed_up >= 1 else "#888888" for speed_up in speed_ups]
    bars = axes.barh([comparison.workload.label for comparison in comparisons], speed_ups, 0.6, color=colours)
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set(title=title, xlabel="Kiln's speed, where PyTorch's is 1", xlim=(0, 1.15 * max(1, *speed_ups)))
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kiln"}):
        figure.savefig(file, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev compare", description=__doc__)
    parser.add_argument("program", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("workloads", nargs="*", type=parse_workload, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="cpu", help="Kiln's name for it (default: cpu)")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="turns of each side")
    parser.add_argument("--out", type=Path, default=HERE.parent / "build/comparison", help="the folder of the results")
    parser.add_argument("--title", help="the chart's (default: the device)")
    arguments = parser.parse_intermixed_args()
    import matplotlib  # noqa: F401  Its absence should show before the minutes of measuring.

    usual = ON_CPU if arguments.device.startswith("cpu") else ON_GPU
    arguments.out.mkdir(parents=True, exist_ok=True)
    lines = ["| Workload | Kiln | PyTorch's best | Speed-up | Losses differ by | First step: cold, warm |", "|---" * 6 + "|"]
    print(*lines, sep="\n", flush=True)
    comparisons = []
    for workload in arguments.workloads or [WORKLOADS[name] for name in usual]:
        comparisons.append(compare(workload, arguments.program, arguments.device, arguments.rounds, arguments.out))
        lines.append(row(comparisons[-1]))
        print(lines[-1], flush=True)
    (arguments.out / "table.md").write_text("\n".join(lines) + "\n")
    save_chart(comparisons, arguments.title or arguments.device, arguments.out / "chart.svg")
    print(f"\nThe table, the chart and Kiln's profiles are in {arguments.out}")


if __name__ == "__main__":
    main()
