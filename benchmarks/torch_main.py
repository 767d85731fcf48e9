"""PyTorch's side of bench.py. It lists the twins or runs one, and prints a line of JSON for each result."""

import argparse
import importlib
import json
import sys
from pathlib import Path

import torch

from results import Time
from torch_timing import device_for
from torch_twin import TWINS, Run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_folder", type=Path, help="where the LibTorch program is kept")
    parser.add_argument("device", help="Kiln's name for the device")
    parser.add_argument("name", nargs="?", help="the workload; without one the twins are listed")
    parser.add_argument("sizes", nargs="*", type=int)
    parser.add_argument("--folder", type=Path, default=Path(), help="the folder that Kiln's side wrote")
    parser.add_argument("--mode", default="eager")
    parser.add_argument("--compile-only", action="store_true", help="stop a whole model after its first step")
    given = parser.parse_args()

    modules = [f"workloads.{file.stem}" for file in Path(__file__).parent.glob("workloads/*.py")]
    for module in "torch_peer", *modules:
        importlib.import_module(module)
    device = device_for(given.device)
    on_gpu = device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        print("Kiln runs alone, as this PyTorch cannot use CUDA", file=sys.stderr)
    elif given.name is None:
        for name, twin in TWINS.items():
            print(json.dumps({"name": name, "modes": twin.gpu_modes if on_gpu else twin.cpu_modes}))
    else:
        if on_gpu:
            torch.cuda.set_device(device.index or 0)
        torch.manual_seed(0)
        run = Run(device, given.device, given.folder, given.build_folder, given.mode, given.compile_only)
        for time in TWINS[given.name].function(run, *given.sizes):
            print(json.dumps(Time(*time)._asdict()))


if __name__ == "__main__":
    main()
