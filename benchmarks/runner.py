"""Runs each side in a process of its own, so that neither finds the other's threads or memory."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from results import BenchmarkError, Row, Time, Workload, rows_of

HERE = Path(__file__).resolve().parent
INDUCTOR_CACHE = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or HERE.parent / "build/inductor")


def records_of(*command: object, cache: Path | None = None) -> list[dict[str, Any]]:
    """Returns the JSON objects that a command prints, one on each line."""
    words = [str(word) for word in command]
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(INDUCTOR_CACHE)}
    if cache:
        # NVRTC keeps what it compiled in the driver's cache, so that must start empty too.
        environment |= {"KILN_CACHE_DIR": str(cache), "CUDA_CACHE_PATH": str(cache / "driver")}
    done = subprocess.run(words, stdout=subprocess.PIPE, env=environment, text=True, check=False)
    if done.returncode != 0:
        raise BenchmarkError(f"failed: {' '.join(words)}")
    # Python's NaN and Infinity become None, as they do on Kiln's side.
    lines = (line for line in done.stdout.splitlines() if line.startswith('{"'))
    return [json.loads(line, parse_constant=lambda _: None) for line in lines]


class Runner:
    def __init__(self, program: Path, device: str | None, with_torch: bool) -> None:
        about, *listed = records_of(program, "list", *(["--device", device] if device else []))
        self.program = program
        self.device: str = about["device"]
        self.threads: int = about["threads"]
        self.workloads = {record["name"]: Workload(**record) for record in listed}
        self.torch = sys.executable, HERE / "torch_main.py", program.resolve().parent, self.device
        self.modes: dict[str, list[str]] = {
            record["name"]: record["modes"] for record in (records_of(*self.torch) if with_torch else [])
        }

    def kiln_side(self, workload: Workload, folder: str, stage: str = "all") -> list[Time]:
        options = "--device", self.device, "--folder", folder, "--stage", stage
        return self.times_of(workload, folder, self.program, "run", workload.name, *workload.sizes, *options)

    def torch_side(self, workload: Workload, folder: str, mode: str, *options: str) -> list[Time]:
        words = *self.torch, workload.name, *workload.sizes, "--folder", folder, "--mode", mode, *options
        return self.times_of(workload, folder, *words)

    def times_of(self, workload: Workload, folder: str, *command: object) -> list[Time]:
        # A model has caches of its own, since its first step is timed while they are empty.
        cache = Path(folder, "cache") if workload.is_model else None
        return [Time(**record) for record in records_of(*command, cache=cache)]

    def measure(self, workload: Workload, rounds: int, out: Path) -> list[Row]:
        with tempfile.TemporaryDirectory() as folder:
            starts = range(2 if workload.is_model else 0)
            first_steps = [self.kiln_side(workload, folder, "first_step")[0].seconds for _ in starts]
            times = []
            for _ in range(rounds):
                times += self.kiln_side(workload, folder)
                for mode in self.modes.get(workload.name, []):
                    times += self.torch_side(workload, folder, mode)
            for file in ("profile.txt", "trace.json") if workload.is_model else ():
                name = "-".join(map(str, (workload.name, *workload.sizes, file)))
                shutil.copyfile(Path(folder, file), out / name)
        rows = rows_of(workload, times, first_steps)
        for row in rows:
            row.check_losses(on_gpu=not self.device.startswith("cpu"))
        return rows

    def precompile(self, workloads: list[Workload], jobs: int) -> list[BenchmarkError]:
        """Fills Inductor's cache for `jobs` models at a time, and returns the errors."""

        def compile_twin(workload: Workload) -> BenchmarkError | None:
            # A graphed mode replays the code of the compiled one.
            compiled = (mode for mode in self.modes.get(workload.name, []) if "compiled" in mode)
            modes = {mode.replace(", graphed", "") for mode in compiled}
            try:
                with tempfile.TemporaryDirectory() as folder:
                    if modes:
                        self.kiln_side(workload, folder, "inputs")
                    for mode in modes:
                        self.torch_side(workload, folder, mode, "--compile-only")
            except BenchmarkError as error:
                return error
            return None

        with ThreadPoolExecutor(jobs) as pool:
            errors = list(filter(None, pool.map(compile_twin, workloads)))
        # Inductor timed these choices of launch parameters on a shared GPU, so it must make them again.
        for choice in INDUCTOR_CACHE.rglob("*.best_config"):
            choice.unlink()
        return errors
