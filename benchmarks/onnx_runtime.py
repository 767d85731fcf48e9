"""Times each model of a folder of ONNX cases on the CPU, in kiln-onnx and right after in ONNX Runtime.

usage: onnx_runtime.py KILN_ONNX FOLDER [FILTER...]
"""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

WARM_UPS = 3
RUNS = 9


def kiln_milliseconds(program: str, model: Path, inputs: Path) -> float:
    command = [program, "time", str(model), str(inputs), "--device", "cpu", "--runs", str(RUNS)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return float(re.findall(r"median ([\d.]+) ms", output)[0])


def peer_milliseconds(model: Path, inputs: Path) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    arrays = dict(np.load(inputs))
    times = []
    for _ in range(WARM_UPS + RUNS):
        start = time.perf_counter()
        session.run(None, arrays)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UPS:])


def main(program: str, root: str, *filters: str) -> None:
    print(f"| Model | Kiln, ms | ONNX Runtime {onnxruntime.__version__}, ms | Speed-up |\n|---|---|---|---|")
    ratios = []
    for folder in sorted(Path(root).iterdir()):
        if filters and not any(word in folder.name for word in filters):
            continue
        files = folder / "model.onnx", folder / "0.npz"
        own, peer = kiln_milliseconds(program, *files), peer_milliseconds(*files)
        ratios.append(peer / own)
        print(f"| {folder.name} | {own:.3g} | {peer:.3g} | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
